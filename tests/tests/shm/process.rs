//! The ifaces and the memory that a test and its children use.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use rclink::prelude::*;
use rclink::transport::RemoteKey;
use rclink::{Access, Config, Region};
use rclink_host::Device;
use rclink_shm::Shm;
use rclink_tests::host::untimed_config;
pub use rclink_tests::process::{Child, Line, PATIENCE, Role};
use rclink_tests::{Backend, Node, Pace, Rig};

struct RealTime {
    kernel_copies: bool,
}

impl Backend for RealTime {
    fn device(&self, _index: usize, _config: &Config) -> Device {
        let device = Shm::new().unwrap();
        if self.kernel_copies { device.into() } else { device.without_kernel_copies().into() }
    }

    fn pace(&self) -> Pace {
        Pace::Real
    }
}

/// An iface with the default settings, less keepalive, which would hide a lost wake-up.
pub fn node_with(kernel_copies: bool) -> Node {
    Rig::new(RealTime { kernel_copies }).node(&untimed_config())
}

pub fn node() -> Node {
    node_with(true)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Own,
    Heap,
}

impl Memory {
    pub fn expose(self, node: &mut Node, len: usize) -> (Region, RemoteKey) {
        let mut region = Region::new(match self {
            Self::Own => node.allocate(len).unwrap(),
            Self::Heap => rclink_host::allocate(len).unwrap(),
        });
        let key = node.expose(&mut region, Access::all()).unwrap();
        (region, key)
    }
}

/// Has these system calls fail on this thread, as a container's filter would.
pub fn deny(calls: &[libc::c_long]) {
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in calls {
        steps.push(step(BPF_JMP | BPF_JEQ, *call as u32, 1));
        steps.push(step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0));
    }
    install(steps);
    for call in calls {
        // SAFETY: a denied call has no effect.
        assert_eq!(unsafe { libc::syscall(*call, 0, 0, 0, 0, 0, 0) }, -1);
    }
}

/// Has this thread's sockets give no pidfd for their peers, as before Linux 6.5.
pub fn deny_peer_pidfd() {
    // The low half of the call's third argument, which is the option.
    let option_at = 32 + if cfg!(target_endian = "big") { 4 } else { 0 };
    install(vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_getsockopt as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, option_at, 0),
        step(BPF_JMP | BPF_JEQ, libc::SO_PEERPIDFD as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOPROTOOPT as u32, 0),
    ]);
    let null = std::ptr::null_mut();
    // SAFETY: with no descriptor, the call writes nothing even if it is let through.
    unsafe { libc::getsockopt(-1, libc::SOL_SOCKET, libc::SO_PEERPIDFD, null, null.cast()) };
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOPROTOOPT));
}

const fn step(code: u32, k: u32, jf: u8) -> libc::sock_filter {
    libc::sock_filter { code: code as u16, jt: 0, jf, k }
}

/// Installs a filter that allows whatever passes all of `steps`.
fn install(mut steps: Vec<libc::sock_filter>) {
    steps.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
    }
}
