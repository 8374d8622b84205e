# shellcheck shell=bash
# Backpropagation with rate halving and early stopping. Sourced by run.sh.
#
# Epoch N leaves N.nnet, and then N.loss with its held-out loss. A rerun replays the schedule from those.

# finetune KIND FOLDER TARGETS START: trains on TARGETS.ark, and keeps TARGETS.counts as the network's priors.
# KIND is dnn, lstm or prune, and picks the settings and the functions KIND_train and KIND_validate.
# The function START writes 0.nnet.
finetune() {
  local kind=$1 dir=$2 targets=ark:$3.ark
  if [[ ! -e $dir/final.nnet ]]; then
    mkdir -p "$dir/log"
    cp "$3.counts" "$dir/final.counts"
    if [[ ! -e $dir/0.loss ]]; then
      "$4"
      cross_validate 0
    fi
    run_schedule
  fi
  rm -f "$dir"/[0-9]*.nnet
}

run_schedule() {
  local best=0 halving=0 rate=${conf[${kind}_learn_rate]} epochs=${conf[${kind}_max_epochs]}
  local epoch best_loss loss gain verdict
  for ((epoch = 1; epoch <= epochs; epoch++)); do
    [[ -e $dir/$epoch.loss ]] || train_epoch
    best_loss=$(<"$dir/$best.loss") loss=$(<"$dir/$epoch.loss")
    gain=0 verdict=rejected
    if (($(calculate "$loss < $best_loss"))); then
      gain=$(calculate "1 - $loss / $best_loss") verdict=accepted best=$epoch
    fi
    echo "  epoch $epoch: rate $rate, training loss $(average_loss "$dir/log/train.$epoch.log")," \
      "held-out loss $loss, $verdict"
    if (($(calculate "$halving && $gain < ${conf[${kind}_stop_gain]}"))); then
      break
    fi
    if (($(calculate "$halving || $gain < ${conf[${kind}_halving_gain]}"))); then
      halving=1 rate=$(calculate "$rate / 2")
    fi
  done
  # Light pruning may cost nothing that retraining could win back.
  [[ $best != 0 || $kind == prune ]] ||
    fail "no epoch lowered the held-out loss in $exp/$dir; try a smaller ${kind}_learn_rate"
  cp "$dir/$best.nnet" "$dir/part"
  mv "$dir/part" "$dir/final.nnet"
}

# The layer that Kaldi's make_nnet_proto.py describes: Glorot's scale for sigmoids, and a slow bias.
add_output_layer() {
  local units=${conf[hidden_units]}
  cat >"$dir/output.proto" <<END
<AffineTransform> <InputDim> $units <OutputDim> $states <BiasMean> 0 <BiasRange> 0 \
<ParamStddev> $(calculate "3.5 * sqrt(2 / ($units + $states))") <BiasLearnRateCoef> 0.1
<Softmax> <InputDim> $states <OutputDim> $states
END
  logged "$dir/log/init.log" tool nnet-initialize --seed="$seed" "$dir/output.proto" "$dir/output.nnet"
  logged "$dir/log/stack.log" tool nnet-concat 1-dbn/final.dbn "$dir/output.nnet" "$dir/0.nnet"
}

train_epoch() {
  logged "$dir/log/train.$epoch.log" "${kind}_train" --learn-rate="$rate" \
    ark:0-data/fit/feats.ark "$targets" "$dir/$best.nnet" "$dir/$epoch.nnet"
  cross_validate "$epoch"
}

cross_validate() {
  logged "$dir/log/cv.$1.log" "${kind}_validate" --cross-validate=true --randomize=false \
    ark:0-data/held-out/feats.ark "$targets" "$dir/$1.nnet"
  average_loss "$dir/log/cv.$1.log" >"$dir/part"
  grep -q '^[0-9]' "$dir/part" || fail "$exp/$dir/log/cv.$1.log reports no finite loss"
  mv "$dir/part" "$dir/$1.loss"
}

dnn_train() {
  dnn_validate --randomizer-seed=$((seed + epoch)) --momentum="${conf[dnn_momentum]}" \
    --l2-penalty="${conf[dnn_l2_penalty]}" "$@"
}

dnn_validate() {
  device_tool dnn nnet-train-frmshuff --feature-transform=1-dbn/final.feature_transform \
    --minibatch-size="${conf[dnn_minibatch_size]}" "$@"
}
