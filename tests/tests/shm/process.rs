//! The ifaces and the memory that a test and its children use.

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
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in calls {
        steps.push(step(BPF_JMP | BPF_JEQ, *call as u32, 1));
        steps.push(step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0));
    }
    steps.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call, and the denied calls have no effect.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
        for call in calls {
            assert_eq!(libc::syscall(*call, 0, 0, 0, 0, 0, 0), -1);
        }
    }
}
