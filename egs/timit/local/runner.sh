# shellcheck shell=bash
# One process for all the nnet tools: starting Python and CUDA takes as long as an epoch's steps.
# Sourced by run.sh.

runner=''

# Workers and the programs of --tools need the GPU for themselves, and one in exclusive mode admits one process.
start_runner() {
  if [[ $tools ]] || ((10#${conf[num_workers]})); then
    return
  fi
  coproc kaldi_dbn run-tools
  runner=$!
  # A pipeline cannot use a coprocess's own descriptors, only copies.
  exec {requests}>&"${COPROC[1]}"- {answers}<&"${COPROC[0]}"-
}

stop_runner() {
  [[ $runner ]] || return 0
  exec {requests}>&-
  wait "$runner"
}

# ask_runner NAME ARGUMENT...: the tool's messages go to the log of the `logged` that calls this.
ask_runner() {
  local IFS=$'\t' request=("$log" "$@") status
  [[ ${request[-1]} != ark:- ]] || request[-1]=ark:/proc/$BASHPID/fd/1
  if ! (echo "${request[*]}" >&"$requests") || ! read -ru "$answers" status; then
    echo "The process that ran $1 has died." >>"$log"
    return 255
  fi
  return "$status"
}
