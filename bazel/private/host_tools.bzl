"""Finds the cargo and the QEMU that are installed on this machine."""

ARCHITECTURES = ["x86_64", "i386", "aarch64", "arm", "riscv64", "riscv32"]

def _find(rctx, program):
    for folder in rctx.getenv("PATH", "").split(":"):
        if folder.startswith("/"):
            path = rctx.path(folder).get_child(program)

            # Watched even if it is absent, so that a later installation is noticed.
            rctx.watch(path)
            if path.exists:
                return path
    return None

def _host_qemu(rctx):
    programs = {}
    for arch in ARCHITECTURES:
        name = "qemu-system-" + arch
        path = _find(rctx, name)
        if path:
            # As a file of this repository, the program is part of each test's cache key.
            rctx.symlink(path, name)
            programs[arch] = "@@{}//:{}".format(rctx.name, name)
    rctx.file("programs.bzl", "PROGRAMS = {}\n".format(repr(programs)))
    rctx.file("BUILD.bazel", 'exports_files(glob(["qemu-system-*"], allow_empty = True))\n')

host_qemu = repository_rule(_host_qemu, configure = True)

_CARGO_VARIABLES = [
    "CARGO_HOME",
    "HOME",
    "KHARNESS_CARGO_IN_TREE",
    "PATH",
    "RUSTUP_AUTO_INSTALL",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
]

def _host_cargo(rctx):
    environment = {name: rctx.getenv(name) for name in _CARGO_VARIABLES if rctx.getenv(name)}
    rctx.file("environment.bzl", "ENVIRONMENT = {}\n".format(repr(environment)))
    rctx.file("BUILD.bazel")

host_cargo = repository_rule(_host_cargo, configure = True)
