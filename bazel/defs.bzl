"""The public rules. docs/bazel.md describes them."""

load("//bazel/private:cargo_binary.bzl", _cargo_binary = "cargo_binary")
load("//bazel/private:kernel_test.bzl", _kernel_test = "kernel_test")
load("//bazel/private:plugin.bzl", _test_plugin = "test_plugin")
load("//bazel/private:system_test.bzl", _system_test = "system_test")
load("//bazel/private:toolchains.bzl", _agent_toolchain = "agent_toolchain", _qemu_toolchain = "qemu_toolchain")
load("//bazel/private:ztest.bzl", _ztest = "ztest")

agent_toolchain = _agent_toolchain
cargo_binary = _cargo_binary
kernel_test = _kernel_test
qemu_toolchain = _qemu_toolchain
system_test = _system_test
test_plugin = _test_plugin
ztest = _ztest
