import runpy

from tests.support import ROOT

EXAMPLE = ROOT / "examples/bandwidth"


def test_transports_are_read_from_nccls_log():
    log = """
        a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/3/GDRDMA
        a:1:1 [0] NCCL INFO Channel 01/0 : 8[0] -> 0[0] [receive] via NET/IB/4/GDRDMA
        a:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM
        a:1:1 [0] NCCL INFO Connected all rings
    """
    read = runpy.run_path(str(EXAMPLE / "src/all_reduce.py"))["nccl_transports"]
    assert read(log) == {"NET/IB/GDRDMA", "P2P/CUMEM"}
