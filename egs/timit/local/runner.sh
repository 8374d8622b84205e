# shellcheck shell=bash
# One process for all the tools that run a network: starting Python and CUDA takes as long as an epoch's steps.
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

# on_device tool|kaldi_dbn NAME ARGUMENT...: runs that command under `logged`, in the runner if there is one.
on_device() {
  if [[ ! $runner ]]; then
    "$@"
    return
  fi
  local IFS=$'\t' request=("$log" "${@:2}") status
  [[ ${request[-1]} != ark:- ]] || request[-1]=ark:/proc/$BASHPID/fd/1
  if ! (echo "${request[*]}" >&"$requests") || ! read -ru "$answers" status; then
    echo "The process that ran $2 has died." >>"$log"
    return 255
  fi
  return "$status"
}
