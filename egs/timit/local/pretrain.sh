# shellcheck shell=bash
# Builds the feature transform, then a stack of RBMs, one layer at a time. Sourced by run.sh.
#
# N.input maps features to the visible units of RBM N, and N.dbn holds the first N layers.

readonly bands=40 context=5 states=183
readonly spliced=$(((2 * context + 1) * bands))

pretrain() {
  local layer layers=${conf[hidden_layers]}
  make_feature_transform 1-dbn -$context:$context $spliced
  for ((layer = 1; layer <= layers; layer++)); do
    [[ -e 1-dbn/$layer.dbn ]] || pretrain_layer
    echo "  RBM $layer: reconstruction error $(average_loss 1-dbn/log/rbm.$layer.log)"
  done
  cp "1-dbn/$layers.dbn" 1-dbn/final.dbn
  rm -f 1-dbn/*.input 1-dbn/*.init
}

pretrain_layer() {
  local rbm=1-dbn/$layer.rbm below=1-dbn/$((layer - 1)).dbn input visible rate epochs
  if ((layer == 1)); then
    input=1-dbn/final.feature_transform
    visible="<InputDim> $spliced <OutputDim> ${conf[hidden_units]} <VisibleType> gauss"
    rate=${conf[rbm_first_learn_rate]} epochs=${conf[rbm_first_epochs]}
  else
    input=1-dbn/$layer.input
    logged "1-dbn/log/input.$layer.log" tool nnet-concat 1-dbn/final.feature_transform "$below" "$input"
    # Each visible unit starts at the mean activity of the unit below it.
    make_normaliser 1-dbn "$input" "$layer"
    visible="<InputDim> ${conf[hidden_units]} <OutputDim> ${conf[hidden_units]} <VisibleType> bern"
    visible+=" <VisibleBiasCmvnFilename> 1-dbn/$layer.cmvn"
    rate=${conf[rbm_learn_rate]} epochs=${conf[rbm_epochs]}
  fi
  echo "<Rbm> $visible <HiddenType> bern <ParamStddev> 0.1" >"$rbm.proto"
  logged "1-dbn/log/init.$layer.log" tool nnet-initialize --seed=$((seed + layer)) "$rbm.proto" "$rbm.init"

  # Another k is another model, so a trainer of --tools that has only CD-1 must get the option and refuse it.
  local steps=()
  [[ ${conf[cd_steps]} == 1 ]] || steps=(--cd-steps="${conf[cd_steps]}")
  logged "1-dbn/log/rbm.$layer.log" device_tool rbm rbm-train-cd1-frmshuff --binary=true "${steps[@]}" \
    --learn-rate="$rate" --num-iters="$epochs" --l2-penalty="${conf[rbm_l2_penalty]}" \
    --momentum="${conf[rbm_momentum]}" --momentum-max="${conf[rbm_momentum_max]}" \
    --minibatch-size="${conf[rbm_minibatch_size]}" --randomizer-seed=$((seed + layer)) \
    --feature-transform="$input" "$rbm.init" ark:0-data/train/feats.ark "$rbm"

  logged "1-dbn/log/convert.$layer.log" tool rbm-convert-to-nnet "$rbm" 1-dbn/part
  ((layer == 1)) || logged "1-dbn/log/stack.$layer.log" tool nnet-concat "$below" 1-dbn/part 1-dbn/part
  mv 1-dbn/part "1-dbn/$layer.dbn"
}

# make_feature_transform FOLDER OFFSETS WIDTH: joins the frames at the offsets, and normalises them.
make_feature_transform() {
  [[ ! -e $1/final.feature_transform ]] || return 0
  echo "<Splice> <InputDim> $bands <OutputDim> $3 <BuildVector> $2 </BuildVector>" >"$1/splice.proto"
  logged "$1/log/splice.log" tool nnet-initialize "$1/splice.proto" "$1/splice.nnet"
  make_normaliser "$1" "$1/splice.nnet" splice
  logged "$1/log/transform.log" tool nnet-concat --binary=false "$1/splice.nnet" "$1/splice.cmvn" "$1/part"
  mv "$1/part" "$1/final.feature_transform"
}

# make_normaliser FOLDER NETWORK NAME: NAME.cmvn takes the network's outputs to zero mean and unit variance.
make_normaliser() {
  logged "$1/log/forward.$3.log" device_tool forward nnet-forward "$2" ark:0-data/stats/feats.ark ark:- |
    logged "$1/log/stats.$3.log" kaldi_dbn sum-feature-stats ark:- "$1/$3.stats"
  logged "$1/log/cmvn.$3.log" tool cmvn-to-nnet "$1/$3.stats" "$1/$3.cmvn"
}
