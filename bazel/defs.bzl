"""The public rules. docs/bazel.md describes them."""

load("//bazel/private:cargo_binary.bzl", _cargo_binary = "cargo_binary")
load("//bazel/private:kernel_test.bzl", _kernel_test = "kernel_test")
load("//bazel/private:toolchains.bzl", _agent_toolchain = "agent_toolchain", _qemu_toolchain = "qemu_toolchain")
load("//bazel/private:ztest.bzl", _ztest = "ztest")

agent_toolchain = _agent_toolchain
cargo_binary = _cargo_binary
kernel_test = _kernel_test
qemu_toolchain = _qemu_toolchain
ztest = _ztest
