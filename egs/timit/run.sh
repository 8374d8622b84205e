#!/usr/bin/env bash
# Trains a DBN-DNN phone recogniser on TIMIT and scores it; with --lstm, a pruned LSTM too.
# docs/recipe.md is the manual.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail

recipe=$(dirname -- "$(realpath -- "${BASH_SOURCE[0]}")")
bin=$(realpath -- "$recipe/../../bin")
source "$recipe/local/options.sh"
source "$recipe/local/stages.sh"
source "$recipe/local/tools.sh"
source "$recipe/local/runner.sh"
source "$recipe/local/pretrain.sh"
source "$recipe/local/finetune.sh"
source "$recipe/local/decode.sh"
source "$recipe/local/lstm.sh"

# Every stage runs inside the experiment's folder and uses fixed, relative names. So no path of the user's
# becomes part of a specifier or a prototype, where a space or a `|` would have a meaning.

prepare_data() {
  local corpus=${timit:-$exp/0-data/synthetic}
  if [[ ! $timit ]]; then
    logged 0-data/log/synthesize.log kaldi_dbn make-synthetic-timit "$corpus"
  fi
  # The entries of a feats.scp may be relative to where the user stands.
  (cd "$start" && logged "$exp/0-data/log/prepare.log" \
    kaldi_dbn prepare-timit ${feats:+"--feats=$feats"} "$corpus" "$exp/0-data")
  [[ $timit ]] || echo "# Not a TIMIT figure: the corpus is synthetic." >0-data/caveat
}

finetune_on_labels() {
  finetune dnn 2-dnn 0-data/targets add_output_layer
}

realign() {
  loglikes 2-dnn/final.nnet train 3-realign/log/forward.train.log |
    logged 3-realign/log/align.log kaldi_dbn realign-phones 0-data/train/text ark:- 3-realign/targets
}

finetune_on_alignment() {
  finetune dnn 4-dnn 3-realign/targets add_output_layer
}

decode_dnn() {
  local dir=5-decode
  decode 4-dnn/final.nnet $dir >$dir/RESULTS
  draw_pictures $dir
}

parse_options "$@"
start=$PWD
corpus_checksum=synthetic
if [[ $timit ]]; then
  corpus_checksum=$(kaldi_dbn checksum-timit ${feats:+"--feats=$feats"} "$timit")
else
  echo "No --timit was given, so the corpus is synthetic and the result is not a TIMIT figure."
fi
announce_device
enter_experiment
start_runner

run_stage 0-data prepare_data "corpus=$corpus_checksum"
run_stage 1-dbn pretrain "seed=$seed" "use_gpu=$use_gpu" "tools=$tools" \
  "$(settings hidden_ rbm_ cd_steps precision forward_ num_workers sync fetch)"
run_stage 2-dnn finetune_on_labels "$(settings dnn_)"
run_stage 3-realign realign
run_stage 4-dnn finetune_on_alignment
run_stage 5-decode decode_dnn
publish_results 5-decode

if [[ $lstm == yes ]]; then
  run_stage 6-lstm train_lstm "$(settings lstm_)"
  run_stage 7-prune prune_lstm "$(settings prune_ ese_)"
  run_stage 8-ese pack_and_decode_lstm
  publish_results 5-decode 8-ese
fi
stop_runner
cat RESULTS
