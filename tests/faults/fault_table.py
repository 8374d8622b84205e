"""The tools, and what each kind of input must make them do. A row applies to every tool that can be given it.

A row changes arguments by their role, and adds options. In its `source`, {} is the tool's usual one.
"""

import re
from typing import NamedTuple

from kaldi_dbn.backend.choose import has_gpu_extra

USUAL = {"features": "ark:feats", "targets": "ark:post", "out": "out", "table": "ark:out"}
TRAINING = "--use-gpu=no --learn-rate=0.01"
SHUFFLING = f"{TRAINING} --minibatch-size=4 --randomizer-size=30"
SHARING = f"{SHUFFLING} --num-workers=2 --sync=bmuf --fetch=2"

# The words in capitals are roles. The second item is the usual SOURCE: the model or other file to work from.
TOOLS = {
    "nnet-train-frmshuff": (f"{SHUFFLING} FEATURES TARGETS SOURCE OUT", "dnn"),
    "nnet-train-frmshuff, cv": (f"{SHUFFLING} --cross-validate=true FEATURES TARGETS SOURCE", "dnn"),
    "nnet-train-perutt": (f"{TRAINING} FEATURES TARGETS SOURCE OUT", "dnn"),
    "nnet-train-multistream": (
        f"{TRAINING} --num-streams=1 --batch-size=4 FEATURES TARGETS SOURCE OUT",
        "lstm",
    ),
    "nnet-train-multistream-perutt": (f"{TRAINING} --num-streams=2 FEATURES TARGETS SOURCE OUT", "lstm"),
    "rbm-train-cd1-frmshuff": (f"{SHUFFLING} SOURCE FEATURES OUT", "rbm"),
    "nnet-train-frmshuff, workers": (f"{SHARING} FEATURES TARGETS SOURCE OUT", "dnn"),
    "rbm-train-cd1-frmshuff, workers": (f"{SHARING} SOURCE FEATURES OUT", "rbm"),
    "nnet-forward": ("SOURCE FEATURES TABLE", "dnn"),
    "nnet-forward, lstm": ("SOURCE FEATURES TABLE", "lstm"),
    "ese-forward": ("SOURCE FEATURES TABLE", "ese"),
    "ese-simulate": ("SOURCE", "ese"),
    "ese-to-nnet": ("SOURCE OUT", "ese"),
    "nnet-to-ese": ("--num-pes=2 SOURCE FEATURES OUT", "lstm"),
    "nnet-prune": ("--num-pes=2 SOURCE OUT", "lstm"),
    "nnet-concat": ("nothing SOURCE OUT", "dnn"),
    "nnet-copy": ("SOURCE OUT", "dnn"),
    "nnet-info": ("SOURCE", "dnn"),
    "nnet-set-learnrate": ("--coef=2 SOURCE OUT", "dnn"),
    "rbm-convert-to-nnet": ("SOURCE OUT", "rbm"),
    "export-onnx": ("SOURCE OUT", "dnn"),
    "nnet-initialize": ("SOURCE OUT", "dnn.proto"),
    "cmvn-to-nnet": ("SOURCE OUT", "stats"),
    "transf-to-nnet": ("SOURCE OUT", "stats"),
    "sum-feature-stats": ("FEATURES OUT", ""),
    "decode-phones": ("SOURCE FEATURES OUT", "phones"),
    "tune-decoder": ("SOURCE FEATURES phones OUT", "phones"),
    "realign-phones": ("SOURCE FEATURES stem", "phones"),
    "score-phones": ("name phones SOURCE", "phones"),
}
# These take no table and none of Kaldi's file names.
OTHER_COMMANDS = {
    *("cuda-compiled", "cuda-gpu-available", "doctor", "link", "plot"),
    *("checksum-timit", "make-synthetic-timit", "prepare-timit", "run-tools"),
}


def tools(pattern):
    return {name for name in TOOLS if re.search(pattern, name)}


TRAINERS = tools("train")
CHUNKED = tools("multistream$")
FORWARDS = tools("forward")
MAY_SKIP = TOOLS.keys() - {"tune-decoder"}  # which scores every reference
READ_MODELS = {name for name, (_, source) in TOOLS.items() if source in ("dnn", "lstm", "rbm")}


class Given(NamedTuple):
    roles: dict[str, str]
    options: list[str]


def given(*options, **roles):
    return Given(roles, list(options))


class Refused(NamedTuple):
    """The tool logs one error that matches `message`, exits with 255, and leaves the folder as it was."""

    given: Given
    message: str
    among: set[str] = TOOLS.keys()


class Accepted(NamedTuple):
    """The tool gives the result that it gives for `like`, by default the clean files, and logs `message`."""

    given: Given
    like: Given | None = given()
    message: str = ""
    among: set[str] = TOOLS.keys()


def features(rspecifier, *options):
    return given(*options, features=rspecifier)


def targets(rspecifier, *options):
    return given(*options, targets=rspecifier)


def compressed(method):
    """Kaldi's own expansion of its compressed matrices is the reference."""
    pipe = f"ark:$KALDI_BIN/copy-feats --compress --compression-method={method} ark:feats ark:- |"
    return Accepted(features(pipe), features(f"{pipe} $KALDI_BIN/copy-feats ark:- ark:- |"))


WITHOUT_U3 = features("ark:feats.no-u3")
ONE_SKIPPED = r"Done .*5 files, (0 with no tgt_mats, 1 with other errors|skipped 1 files)"
WEIGHTED = given("--frame-weights=ark:weights")
COUNTS = "--no-softmax", "--class-frame-counts=counts"

FORMATS = {
    "text posteriors": Accepted(targets("ark:post.txt")),
    "an id twice in a frame": Accepted(targets("ark:post.repeated")),
    "scalar weights": Accepted(given("--utt-weights=ark:ones.txt")),
    "a text vector that starts with an integer": Accepted(given("--frame-weights=ark:weights.txt"), WEIGHTED),
    "CM": compressed(2),
    "CM2": compressed(3),
    "CM3": compressed(5),
    "doubles": Accepted(features("ark:feats.double")),
    "text matrices": Accepted(features("ark:feats.txt")),
    "an empty matrix": Accepted(features("ark:feats.empty-u3"), WITHOUT_U3, ONE_SKIPPED, TRAINERS),
    "an empty matrix to pass on": Refused(
        features("ark:feats.empty-u3"), "empty-u3.*u3", TOOLS.keys() - TRAINERS
    ),
    "an empty CM": Accepted(features("ark:feats.empty-compressed"), WITHOUT_U3, ONE_SKIPPED, TRAINERS),
    "an empty CM to pass on": Refused(features("ark:feats.empty-compressed"), "u3.*no frames", FORWARDS),
    "an scp": Accepted(features("scp:scp")),
    "a range": Accepted(features("scp:scp.range"), features("ark:feats.part-u3")),
    "a range two rows over": Accepted(features("scp:scp.over"), message="WARNING.*0:9"),
    "a reversed range": Refused(features("scp:scp.reversed"), "5:2.*u3"),
    "a range far outside": Refused(features("scp:scp.outside"), "0:99.*u3"),
    "flags on features": Accepted(features("ark,s,cs,o,bg,b,ns:feats")),
    "flags on targets": Accepted(targets("ark,s,cs,o,bg,b:post")),
    "scp,p with a file missing": Accepted(
        features("scp,p:scp.missing"), WITHOUT_U3, "WARNING.*lost.*u3", MAY_SKIP
    ),
    "scp,p is counted": Accepted(features("scp,p:scp.missing"), None, ONE_SKIPPED, TRAINERS),
    "one pipe in each scp entry": Accepted(features("scp:scp.pipes"), features("scp:scp.files")),
    "an odd path in an scp": Accepted(features("scp:scp.odd-path")),
    "an odd path": Accepted(features("ark:it's $a é")),
    "spaces before keys": Accepted(features("ark:feats.indented")),
    "a typed scp": Accepted(features("scp:scp.typed"), message="(?s)byte order mark.*blank lines"),
    "typed matrices": Accepted(features("ark:feats.txt.typed"), message="byte order mark"),
    "typed posteriors": Accepted(targets("ark:post.txt.typed")),
    "typed frame weights": Accepted(given("--frame-weights=ark:weights.txt.typed"), WEIGHTED),
    "typed scalar weights": Accepted(given("--utt-weights=ark:ones.txt.typed")),
    "typed class counts": Accepted(given(COUNTS[0], f"{COUNTS[1]}.typed"), given(*COUNTS)),
    "a typed config": Accepted(
        given("--config=config.typed", "--binary=false"), given("--binary=false", "--verbose=1")
    ),
    "a typed source": Accepted(given(source="{}.typed"), among=TOOLS.keys() - tools("^ese")),
    "a pickle": Refused(features("ark:feats.pickle"), "feats.pickle.*u3"),
    "a header that claims 1.6 GB": Refused(features("ark:feats.boastful"), "boastful.*cut short.*u3"),
    "such a header in a pipe": Refused(features("ark:cat feats.boastful |"), "boastful.*cut short.*u3"),
    "a bare matrix": Refused(features("ark:feats.bare"), "feats.bare.*bare matrix"),
    "no ark:": Refused(features("feats"), "feats.*must start with 'ark:'"),
    "a table for a file": Refused(given(source="ark:{}"), "names a table"),
}

STREAMS = {
    "an archive cut in an entry": Refused(features("ark:feats.cut"), "feats.cut.*cut short.*u6"),
    "the same under p": Accepted(
        features("ark,p:feats.cut"), features("ark:feats.five"), "WARNING.*cut short", MAY_SKIP
    ),
    "an archive cut in a key": Refused(features("ark:feats.cut-key"), "cut-key.*cut short in the key 'u7'"),
    "cut targets": Refused(targets("ark:head -c -9 post |"), "post.*cut short.*u6"),
    "a feature pipe exits with 3": Refused(features("ark:cat feats; exit 3 |"), "exit 3.*status 3"),
    "the same under p, too": Refused(features("ark,p:cat feats; exit 3 |"), "exit 3.*status 3"),
    "a feature pipe is killed": Refused(features("ark:cat feats; kill -9 $BASHPID |"), "cat feats.*signal 9"),
    "an early stage fails": Refused(features("ark:(cat feats.five; exit 3) | cat |"), "feats.five.*status 3"),
    "an early stage dies of SIGPIPE": Accepted(
        features("ark:yes | (head -1 >/dev/null; cat feats) |"), features("ark:cat feats |")
    ),
    "a target pipe exits with 3": Refused(targets("ark:cat post; exit 3 |"), "exit 3.*status 3"),
    "a weight pipe exits with 3": Refused(given("--frame-weights=ark:cat weights; exit 3 |"), "status 3"),
    "an scp's own pipe exits with 3": Refused(features("scp:cat scp; exit 3 |"), "exit 3.*status 3"),
    "an entry's pipe exits with 3": Refused(features("scp:scp.failing"), "status 3.*u3"),
    "a file missing from an scp": Refused(features("scp:scp.missing"), "lost.*u3"),
    "a stale offset": Refused(features("scp:scp.stale"), "feats.double.*u3"),
    "a missing archive": Refused(features("ark:lost"), "lost.*No such file"),
    "a missing source": Refused(given(source="lost"), "lost.*No such file"),
    "an empty source": Refused(given(source="/dev/null"), "/dev/null"),
    "a source pipe fails at once": Refused(given(source="exit 3 |"), "exit 3.*status 3"),
    "a source pipe fails at its end": Refused(given(source="cat {}; exit 3 |"), "exit 3.*status 3"),
    "a transform's pipe fails": Refused(given("--feature-transform=exit 3 |"), "exit 3.*status 3"),
    "an output pipe exits with 3": Refused(given(out="| cat >/dev/null; exit 3"), "exit 3.*status 3"),
    "a table's pipe exits with 3": Refused(given(table="ark:| cat >/dev/null; exit 3"), "exit 3.*status 3"),
    "a missing folder": Refused(given(out="lost/out"), "lost/out.*does not exist"),
    "a missing folder is seen first": Refused(given(out="lost/out", features="ark:feats.nan"), "lost/out"),
    "a table's folder is missing": Refused(given(table="ark:lost/out"), "lost/out.*does not exist"),
    "a full disk": Refused(given(out="/dev/full"), "/dev/full.*No space"),
    "a table on a full disk": Refused(given(table="ark:/dev/full"), "/dev/full.*No space"),
}

DATA = {
    "an empty archive": Refused(features("ark:/dev/null"), "0 used|/dev/null holds no"),
    "no key matches": Refused(targets("ark:sed s/^/x/ post.txt |"), "6 missing targets.*'u1'.*'xu1'"),
    "less than a minibatch": Refused(given("--minibatch-size=99", "--randomizer-size=99"), "99 .* 80 frames"),
    "a tolerance of 0": Refused(given("--length-tolerance=0"), "6 length mismatch"),
    "only empty targets": Refused(targets("ark:post.hollow"), "No frame has"),
    "a buffer under a minibatch": Refused(given("--randomizer-size=3"), "less than --minibatch-size"),
    "fewer utterances than streams": Refused(given("--num-streams=7"), "streams=7.*6 used", CHUNKED),
    "the streams' tail": Accepted(given("--num-streams=4"), None, r"last \d+ frames.*not used", CHUNKED),
    "every utterance": Accepted(given(), None, "Done .*6 files", TRAINERS | FORWARDS),
    "the last frames": Accepted(given("--minibatch-size=9"), None, "last 8 frames.*not used"),
    "some targets missing": Accepted(
        targets("ark:post.no-u3"), WITHOUT_U3, r"(?s)\*\*\* 17% .*Done 5 files, 1 with no tgt_mats"
    ),
    "some frame weights missing": Accepted(
        given("--frame-weights=ark:weights.no-u3"),
        features("ark:feats.no-u3", *WEIGHTED.options),
        ONE_SKIPPED,
    ),
    "unsorted targets": Accepted(targets("ark:tac post.txt |")),
    "unsorted targets under s": Refused(targets("ark,s,cs:tac post.txt |"), "post.txt.*not sorted.*u5"),
    "lengths that differ by 4": Accepted(
        targets("ark:post.less-4"), given(features="ark:feats.short-u3", targets="ark:post.less-4")
    ),
    "lengths that differ by 5": Accepted(targets("ark:post.less-5"), WITHOUT_U3, ONE_SKIPPED),
    "binary alignments": Refused(targets("ark:ali"), "ali.*ali-to-post"),
    "text alignments": Refused(targets("ark:ali.txt"), "ali.txt.*ali-to-post"),
    "features twice": Accepted(
        features("ark:cat feats feats |"), None, "Done .*12 files", TRAINERS | FORWARDS
    ),
    "targets twice": Refused(targets("ark:cat post post |"), "post.*duplicate key 'u1'"),
    "an id past the outputs": Refused(targets("ark:post.past"), "post.past.*u3.*id 3.*needs 4.*has 3"),
    "the id -1": Refused(targets("ark:post.minus-1"), "minus-1.*u3.*id -1"),
    "an id far below 0": Refused(targets("ark:post.far-below"), "far-below.*u3.*id -1000000000"),
    "a negative target": Refused(targets("ark:post.negative"), "post.negative.*u3.*negative target weight"),
    "the same for mse": Accepted(
        targets("ark:post.negative", "--objective-function=mse"), None, "AvgLoss: \\d"
    ),
    "a NaN target": Refused(targets("ark:post.nan"), "post.nan.*u3"),
    "an utterance of another width": Refused(features("ark:feats.narrow"), "narrow.*u3.*182.*183"),
    "a NaN feature": Refused(features("ark:feats.nan"), "feats.nan.*(NaN.*u3|u3.*NaN)"),
    "an infinite feature": Refused(features("ark:feats.inf"), "feats.inf.*(infinity.*u3|u3.*infinity)"),
    "a rate of 1e10": Accepted(given("--learn-rate=1e10"), None, r"AvgLoss: \d", tools("^nnet-train[^,]*$")),
    "divergence": Refused(given("--learn-rate=3e38"), "diverged|NaN", TRAINERS - tools("cv")),
    "priors on probabilities": Accepted(given(COUNTS[1]), None, "WARNING.*from probabilities"),
    "a GPU without the extra": Accepted(
        given("--use-gpu=yes"),
        message="WARNING.*Using the CPU",
        among=set() if has_gpu_extra() else TOOLS.keys(),
    ),
}

MODELS = {
    "a model cut between components": Refused(given(source="{}.unclosed"), "unclosed.*</Nnet>", READ_MODELS),
    "a model cut in a matrix": Refused(
        given(source="head -c 999 {} |"), "component 1.*cut short", READ_MODELS
    ),
    "a matrix of the wrong shape": Refused(given(source="misshapen"), "misshapen.*1x2.*2x2", READ_MODELS),
    "unknown RBM units": Refused(given(source="unknown-units"), "unknown-units.*poisson", READ_MODELS),
    "a prototype for a model": Refused(given(source="dnn.proto"), "dnn.proto.*prototype", READ_MODELS),
    "a cut ESE model": Refused(given(source="head -c -9 {} |"), "head.*cut short", tools("^ese")),
    "an nnet1 model for an ESE model": Refused(given(source="lstm"), "lstm.*nnet-to-ese", tools("^ese")),
    "a nested network": Accepted(given(source="{}.nested"), among=tools("nnet-forward")),
    "a transform of another width": Refused(
        given("--feature-transform=narrowing"), "narrowing.*183.* 2,.*183"
    ),
}

ROWS = FORMATS | STREAMS | DATA | MODELS

# A job of several processes takes seconds, so the other rows reach one only under `pytest -m exhaustive`.
USUAL_WITH_WORKERS = {
    "a missing folder is seen first: rbm-train-cd1-frmshuff, workers",
    "a missing archive: rbm-train-cd1-frmshuff, workers",
    "an id past the outputs: nnet-train-frmshuff, workers",
    "no key matches: nnet-train-frmshuff, workers",
}
