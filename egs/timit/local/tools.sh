# shellcheck shell=bash
# How the stages call programs. Sourced by run.sh.

kaldi_dbn() {
  "$bin/kaldi-dbn" "$@"
}

# tool NAME ARGUMENT...: runs an nnet tool, ours or that of --tools. The runner takes one at a time, so a tool
# may only begin a pipeline, by writing to ark:-.
tool() {
  if [[ $runner ]]; then
    ask_runner "$@"
  else
    "${tools:-$bin}/$1" "${@:2}"
  fi
}

# device_tool rbm|dnn|lstm|forward NAME ARGUMENT...: adds --use-gpu and, for our tools only, the options that
# Kaldi's lack. The configuration's extra options come last, so that they win.
device_tool() {
  local name=$2 options=(--use-gpu="$use_gpu") extra=() setting
  if [[ ! $tools ]]; then
    for setting in precision weight_memory slice_size num_cuda_streams; do
      options+=("--${setting//_/-}=${conf[$setting]}")
    done
    if [[ $1 =~ rbm|dnn ]] && ((10#${conf[num_workers]})); then
      options+=(--num-workers="${conf[num_workers]}" --sync="${conf[sync]}" --fetch="${conf[fetch]}")
    fi
    read -ra extra <<<"${conf[$1_opts]}"
  fi
  shift 2
  while [[ $1 == --* ]]; do
    options+=("$1")
    shift
  done
  tool "$name" "${options[@]}" "${extra[@]}" "$@"
}

# The tools say this only in their logs, and a run on the wrong device costs days.
announce_device() {
  local answer
  if [[ $tools ]]; then
    echo "The nnet tools are those in $tools. They get no precision, slicing, worker or *_opts settings."
  elif [[ $use_gpu == optional ]] && ! answer=$(tool cuda-gpu-available --print-args=false 2>&1); then
    answer=${answer%%$'\n'*}
    echo "Training on the CPU. ${answer#*) }"
  fi
}

# logged LOG COMMAND...: keeps the command's messages in LOG, and shows the last of them if it fails.
logged() {
  local log=$1 status=0
  "${@:2}" 2>"$log" || status=$?
  # 141 is SIGPIPE: the command that was reading from this one has failed, and says why.
  if ((status != 0 && status != 141)); then
    tail -n 5 -- "$log" >&2
    echo "run.sh: a step failed with status $status; its log is $exp/${log#"$exp/"}" >&2
  fi
  return $status
}

# average_loss LOG: prints the loss that a trainer reported last.
average_loss() {
  awk '/AvgLoss:/ { loss = $4 } END { print loss }' "$1"
}

# calculate EXPRESSION: prints its value; a comparison is 1 or 0.
calculate() {
  LC_ALL=C awk "BEGIN { print ($1) }"
}
