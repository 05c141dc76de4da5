//! Makes glibc's allocator give freed memory back, so that the process stays within its memory
//! limit.
//!
//! By default, once a large block has been freed, glibc serves such blocks from its arenas and keeps
//! up to 64 MB of them in each. It also makes eight arenas for each core of the host, whatever the
//! container's limits. With other allocators, this module does nothing.

#![allow(unsafe_code, reason = "these calls take no pointers, and glibc locks its arenas itself")]

/// Makes glibc return blocks of 2 MiB or more to the system when they are freed, keep at most 2 MiB
/// free at the top of an arena, and use at most 8 arenas. Call it before threads are started.
pub fn limit_retained_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, value) in [
        (libc::M_MMAP_THRESHOLD, 2 << 20),
        (libc::M_TRIM_THRESHOLD, 2 << 20),
        (libc::M_ARENA_MAX, 8),
    ] {
        unsafe { libc::mallopt(parameter, value) };
    }
}

/// Gives freed memory back to the system after a worker thread has ended. The thread that replaces
/// it may run in another arena, and would need as much again.
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
