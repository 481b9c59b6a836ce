//! Finds out whether this machine can run a guest on its own processor.

/// Whether KVM is usable and backed by the processor's own virtualisation.
pub fn has_hardware_kvm() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        let (vmx, svm) = (__cpuid(1).ecx >> 5 & 1, __cpuid(0x8000_0001).ecx >> 2 & 1);
        vmx | svm != 0
            && std::fs::File::options()
                .read(true)
                .write(true)
                .open("/dev/kvm")
                .is_ok()
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}
