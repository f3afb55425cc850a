"""The microVM, beside a cold boot of the same kernel under the same accelerator, with a quarter of the memory."""

import lzma
import os
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Iterator

from bench.common import HUSHBOX, IN_WORLD, LAB, SERVER_ADDRESS, Figure, medians, output, sandboxed, serving
from bench.relay import PORT, gigabits
from bench.start import as_tester, timer

ROUNDS = 15
IDLE_MACHINES = 10
MACHINE = ["--backend", "vm", "--vm-accel", "tcg"]
XZ_MAGIC = b"\xfd7zXZ\0"


def cold_boot(kernel: Path) -> list[str]:
    """Uncompressed and through PVH, with no module and no device, to an init that runs true and resets."""
    image, root = kernel.read_bytes(), LAB / "cold"
    (root / "files").mkdir(parents=True)
    (root / "vmlinux").write_bytes(lzma.LZMADecompressor().decompress(image[image.index(XZ_MAGIC):]))
    subprocess.run(r"""cp /bin/busybox .; printf '#!/busybox sh\n/busybox true && /busybox reboot -nf; sleep 99\n' >init
        chmod +x init; ls | busybox cpio -o -H newc >../initramfs 2>/dev/null""",
                   shell=True, cwd=root / "files", check=True)
    megahertz = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("cpu MHz"))
    words = (f"quiet reboot=t tsc_early_khz={float(megahertz.split()[-1]) * 1000:.0f} tsc=reliable no_timer_check "
             "cryptomgr.notests mitigations=off")
    return ["/usr/bin/qemu-system-x86_64", *"-M microvm -accel tcg -m 256 -nodefaults -no-user-config".split(),
            *"-display none -no-reboot -kernel".split(), str(root / "vmlinux"), "-initrd", str(root / "initramfs"),
            "-append", words]


def proportional_mib(names: str) -> float:
    pids = subprocess.run(["pgrep", "-x", names], capture_output=True, text=True, check=True).stdout.split()
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def measure_named() -> Iterator[Figure]:
    names = [f"idle{number}" for number in range(IDLE_MACHINES)]
    try:
        for name in names:
            output([HUSHBOX, "create", name, *MACHINE])
            output([HUSHBOX, "exec", name, "/bin/true"])
        time.sleep(1)
        yield Figure(f"an idle VM's memory, among {IDLE_MACHINES}",
                     proportional_mib("qemu|hushbox-keeper|hushbox-gateway") / IDLE_MACHINES, "MiB")
        output([HUSHBOX, "rm", "-f", *names[1:]])
        output([HUSHBOX, "create", "jail"])
        ms = as_tester(lambda: medians(4 * ROUNDS, {name: timer([HUSHBOX, "exec", name, "/bin/true"])
                                                    for name in (names[0], "jail")}))
        yield Figure("exec in a running VM", ms[names[0]], "ms", "the jail", ms["jail"])
    finally:
        output([HUSHBOX, "rm", "-f", "jail", *names])


def measure() -> Iterator[Figure]:
    kernel = next(LAB.glob("kernel/boot/vmlinuz-*"))
    peer = cold_boot(kernel)
    output([HUSHBOX, "vm", "setup", "-q", "--vm-accel", "tcg", "--kernel", str(kernel)])
    os.sync()
    ms = as_tester(lambda: medians(ROUNDS, {"cold": timer(peer), "vm": timer(sandboxed(MACHINE, "/bin/true"))}))
    yield Figure("start to exit in a VM, under TCG", ms["vm"], "ms", "a cold boot", ms["cold"], at_most=0.25)
    yield from measure_named()
    with serving([*IN_WORLD, "iperf3", "-s", "--logfile", "/dev/null"], SERVER_ADDRESS, PORT):
        for name, direction in (("up", []), ("down", ["--reverse"])):
            rate = medians(3, {place: partial(gigabits, sandboxed([*flags, "--allow", SERVER_ADDRESS]), direction, 1500)
                               for place, flags in (("vm", MACHINE), ("jail", list[str]()))})
            yield Figure(f"relay {name} from a VM", rate["vm"], "Gbit/s", "the jail", rate["jail"])
