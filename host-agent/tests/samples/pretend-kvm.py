#!/usr/bin/env python3
"""A QEMU whose `-accel kvm` works on any host: TCG, made to behave as KVM does.

It logs no exceptions, and it shows a guest's write to `pvpanic` as KVM's internal error: QEMU
pauses, and only `query-status` says why. With any other accelerator it is plain QEMU.
"""

import os
import socket
import sys
import threading

words = ["qemu-system-x86_64"] + sys.argv[1:]
if "kvm" in words:
    words = [{"kvm": "tcg", "host": "max", "int,cpu_reset": "unimp"}.get(w, w) for w in words]
    at = next(i for i, word in enumerate(words) if word.startswith("socket,id=monitor,fd="))
    agent = socket.socket(fileno=int(words[at].split("=")[-1]))
    qemu, qemus_end = socket.socketpair()
    if os.fork() == 0:
        qemus_end.close()
        os.closerange(0, 3)

        def forward_commands() -> None:
            for line in agent.makefile("rb"):
                qemu.sendall(line)

        threading.Thread(target=forward_commands, daemon=True).start()
        for line in qemu.makefile("rb"):
            if b"GUEST_PANICKED" not in line:
                agent.sendall(line.replace(b"guest-panicked", b"internal-error"))
        os._exit(0)
    qemus_end.set_inheritable(True)
    words[at] = f"socket,id=monitor,fd={qemus_end.fileno()}"
    words += ["-device", "pvpanic", "-action", "panic=pause"]
os.execvp(words[0], words)
