# shellcheck shell=bash
# Decoding, scoring, and what is left at the top of the experiment's folder. Sourced by run.sh.

# loglikes MODEL SET LOG: prints the set's posteriors over priors, as an archive of logarithms.
loglikes() {
  local forward=(device_tool forward nnet-forward) transform=1-dbn/final.feature_transform
  [[ $1 == *-dnn/* ]] || transform=6-lstm/final.feature_transform
  [[ $1 != *.ese ]] || local tools='' forward=(tool ese-forward --use-gpu="$use_gpu")
  logged "$3" "${forward[@]}" --no-softmax=true --feature-transform=$transform \
    --class-frame-counts="${1%.*}.counts" "$1" "ark:0-data/$2/feats.ark" ark:-
}

# decode MODEL FOLDER [LABEL]: tunes the decoder on dev, decodes test, and prints both scores.
decode() {
  local dir=$2 weights set
  mkdir -p "$dir/log"
  loglikes "$1" dev "$dir/log/forward.dev.log" |
    logged "$dir/log/dev.log" kaldi_dbn tune-decoder 0-data/train/text ark:- 0-data/dev/text "$dir/dev.hyp" \
      >"$dir/weights"
  read -ra weights <"$dir/weights"
  loglikes "$1" test "$dir/log/forward.test.log" |
    logged "$dir/log/test.log" kaldi_dbn decode-phones "${weights[@]}" 0-data/train/text ark:- "$dir/test.hyp"
  for set in dev test; do
    logged "$dir/log/score.$set.log" kaldi_dbn score-phones "$set${3:+ $3}" 0-data/$set/text "$dir/$set.hyp"
  done
}

# draw_pictures FOLDER: they need the [plot] extra, and a result does not need them.
draw_pictures() {
  local log=$1/log/plot.log
  kaldi_dbn plot --output "$1" --confusions 0-data/test/text 5-decode/test.hyp . >/dev/null 2>"$log" ||
    echo "No pictures: $(tail -n 1 "$log" | cut -d ' ' -f 3-)"
}

# publish_results FOLDER...: joins their RESULTS, and takes the pictures of the last.
publish_results() {
  find "${@: -1}" -maxdepth 1 -name '*.png' -exec cp -t . {} +
  cat "${@/%//RESULTS}" 0-data/caveat >RESULTS.part
  mv RESULTS.part RESULTS
}
