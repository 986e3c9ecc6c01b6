"""Usage: python3 missing_symbols.py LIBNCCL

Tells which NCCL symbols the clients that this Python has installed need, and LIBNCCL lacks. It
imports none of them. Each line is a fact for `gyre doctor` and `gyre run --nccl`: a name, a value,
a reason and a remedy, with tabs between them.
"""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import mmap
import os
import re
import struct
import sys

# Where each client keeps the libraries that link to NCCL, and the wrappers that look it up.
CLIENTS = {
    "torch": ["lib/*.so", "*.so"],
    "vllm": ["*.so", "distributed/device_communicators/*nccl*.py"],
    "sglang": ["*/distributed/*/*nccl*.py", "*/runtime/distributed/*/*nccl*.py"],
    "sgl_kernel": ["*.so", "*/*.so"],
    "cupy_backends": ["cuda/libs/*.so"],
}
REMEDY = "use a newer Gyre or an older {}; otherwise it fails to load, or goes on without Gyre"

NCCL_NAME = re.compile(rb"p?nccl[A-Z]\w*(?=\0)")
ADD_ON = re.compile(rb"\0libnccl_([a-z]+)\.so")  # libnccl_ep.so has the symbols ncclEp...
WRAPPED_FUNCTION = re.compile(rb"""\bFunction\(\s*["'](nccl[A-Z]\w*)["']""")

ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
DYNAMIC_SYMBOLS, UNDEFINED, WEAK = 11, 0, 2


def read_sections(image: mmap.mmap) -> list[tuple[int, int, int, int]]:
    """Of each, the type, the offset, the size and the number of the section with its names."""
    table, size, count = struct.unpack_from("<40xQ10xHH", image)
    return [struct.unpack_from("<4xI16xQQI", image, table + i * size) for i in range(count)]


def read_symbols(path: str) -> tuple[set[str], set[str]]:
    """The NCCL symbols that a shared library needs, and those that it defines."""
    needed: set[str] = set()
    defined: set[str] = set()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        sections = read_sections(image) if image[:6] == ELF_64_LITTLE_ENDIAN else []
        for kind, offset, size, link in sections:
            if kind != DYNAMIC_SYMBOLS:
                continue
            _, start, length, _ = sections[link]
            names = image[start : start + length]
            if b"nccl" not in names:
                continue
            foreign = tuple(b"nccl" + name.title() for name in ADD_ON.findall(names))
            for name, info, section in struct.iter_unpack(
                "<IBxH16x", image[offset : offset + size]
            ):
                match = NCCL_NAME.match(names, name)
                if match and section != UNDEFINED:
                    defined.add(match[0].decode())
                elif match and info >> 4 != WEAK and not match[0].startswith(foreign):
                    needed.add(match[0].decode())
    return needed, defined


def find_needs(folder: str, patterns: list[str]) -> set[str]:
    linked: set[str] = set()
    own: set[str] = set()
    wrapped: set[str] = set()
    for pattern in patterns:
        for path in glob.glob(os.path.join(glob.escape(folder), pattern)):
            # A file that cannot be read would not load either, and the loader will say why.
            with contextlib.suppress(OSError, ValueError, IndexError, struct.error):
                if path.endswith(".py"):
                    with open(path, "rb") as file:
                        wrapped |= {name.decode() for name in WRAPPED_FUNCTION.findall(file.read())}
                elif os.path.basename(path) != "libnccl.so":
                    needed, defined = read_symbols(path)
                    linked |= needed
                    own |= defined
    return (linked - own) | wrapped


def print_fact(*fields: str) -> None:
    line = "\t".join(re.sub(r"[\x00-\x1f]", " ", field) for field in fields)
    sys.stdout.buffer.write(os.fsencode(line) + b"\n")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    exported = read_symbols(sys.argv[1])[1]
    found = False
    for client, patterns in CLIENTS.items():
        spec = importlib.util.find_spec(client)
        for folder in (spec and spec.submodule_search_locations) or []:
            needs = find_needs(folder, patterns)
            missing = ", ".join(sorted(needs - exported))
            if missing:
                print_fact(
                    client, f"needs {missing}, which Gyre lacks", folder, REMEDY.format(client)
                )
            elif needs:
                print_fact(client, f"finds all its {len(needs)} symbols", folder, "")
            found |= bool(needs)
    if not found:
        print_fact("clients", "none", f"of {sys.executable}", "")


if __name__ == "__main__":
    main()
