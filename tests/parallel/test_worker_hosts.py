"""Jobs that the user starts with mpiexec: on one host, and on two network namespaces joined by a cable."""

import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE

import pytest
import toy_job
from toy_job import TRAIN

from kaldi_dbn.parallel.launch import OPEN_MPI_SETTINGS, find_mpiexec

ADDRESSES = "10.77.0.1", "10.77.0.2"
NAMESPACES = "--net", "--uts", "--mount"
OWN_DEVICES = "mount -t sysfs sysfs /sys"  # where MPI looks for network interfaces
OPTIONS = "--use-gpu=no --precision=fp32 --fetch=4"


def inside(host):
    return ["nsenter", "--target", str(host.pid), *NAMESPACES, f"--wd={os.getcwd()}"]


@pytest.fixture
def hosts(job):
    """Two processes that hold a namespace each. The cable never touches this machine's own network."""
    if "HYDRA" not in subprocess.check_output([find_mpiexec(), "--version"], text=True):
        pytest.skip("the remote shell is set up for MPICH")
    trial = ["unshare", *NAMESPACES, "sh", "-ec", f"{OWN_DEVICES}; ip link add type veth"]
    if subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this user may not create network namespaces")
    with ExitStack() as stack:
        holders = []
        for name in "first", "second":
            command = ["unshare", *NAMESPACES, "sh", "-ec", f"{OWN_DEVICES}; hostname {name}; echo; read _"]
            holders.append(stack.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE)))
            holders[-1].stdout.readline()
        cable = f"ip link add cable type veth peer name cable netns {holders[1].pid}"
        subprocess.run([*inside(holders[0]), *cable.split()], check=True)
        for holder, address in zip(holders, ADDRESSES, strict=True):
            script = f"ip addr add {address}/24 dev cable; ip link set cable up; ip link set lo up"
            subprocess.run([*inside(holder), "sh", "-ec", script], check=True)
        for holder in holders:  # each end comes up in its own time, and MPI ignores one that has not
            while Path(f"/proc/{holder.pid}/root/sys/class/net/cable/operstate").read_text() != "up\n":
                time.sleep(0.05)
        yield holders


def bytes_sent(host):
    (line,) = (line for line in Path(f"/proc/{host.pid}/net/dev").read_text().splitlines() if "cable" in line)
    return int(line.split()[9])


def test_ranks_of_the_users_mpiexec_train_as_those_of_num_workers(ours, run):
    run(TRAIN, f"{OPTIONS} --sync=bmuf --num-workers=2")
    expected = Path("out").rename("expected").read_bytes()
    name, *rest = toy_job.command_line(TRAIN, f"{OPTIONS} --sync=bmuf --mpi")
    command = [find_mpiexec(), "-n", "3", ours.folder / name, *rest]
    done = subprocess.run(command, env=os.environ | OPEN_MPI_SETTINGS, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr.count(b"AvgLoss:")) == (0, b"", 1), done.stderr
    assert Path("out").read_bytes() == expected


def test_job_spans_two_hosts(hosts, ours, result, sync):
    toy_job.write_net(toy_job.layers("AffineTransform 4000", "Sigmoid", "AffineTransform 11", "Softmax"))
    options = f"{OPTIONS} {sync} --learn-rate=1e-5"
    expected = result(TRAIN, f"{options} --num-workers=2")
    os.remove("out")
    shell = Path("remote-shell")
    shell.write_text(f'#!/bin/sh\nshift\nexec {" ".join(inside(hosts[1]))} sh -c "$*"\n')
    shell.chmod(0o755)
    placing = (
        f"-launcher rsh -launcher-exec ./{shell} -iface cable -hosts {ADDRESSES[0]}:2,{ADDRESSES[1]}:1 -n 3"
    )
    name, *rest = toy_job.command_line(TRAIN, f"{options} --mpi")
    command = [*inside(hosts[0]), find_mpiexec(), *placing.split(), ours.folder / name, *rest]
    over_tcp = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "cable"}  # UCX would notice the shared memory
    subprocess.run(command, env=os.environ | over_tcp, check=True, timeout=120)
    toy_job.assert_close(toy_job.parameters(), expected, 0 if "bmuf" in sync else 1e-2)
    assert bytes_sent(hosts[1]) > 2 * Path("net").stat().st_size
