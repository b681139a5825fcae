//! A libibverbs for one thread, as strict as the manual allows, with faults that a test chooses.

mod control;
mod data;
mod models;
mod rules;
mod windows;
mod wire;

use core::any::Any;
use core::cell::RefCell;
use core::net::Ipv6Addr;
use core::ops::Range;
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsRawFd, OwnedFd};

pub use control::FUNCTIONS;
pub use data::Posted;
pub use models::Model;
use rustix::event::{EventfdFlags, eventfd};

use super::allocations;
use crate::sys::*;

thread_local!(static NIC: RefCell<Option<Nic>> = const { RefCell::new(None) });

/// Runs `action` on this thread's fake.
pub fn nic<R>(action: impl FnOnce(&mut Nic) -> R) -> R {
    allocations::uncounted(|| NIC.with_borrow_mut(|nic| action(nic.as_mut().unwrap())))
}

/// This thread's fake. Dropping it checks that the library was used rightly, and nothing leaked.
pub struct Fake;

impl Fake {
    pub fn install(adjust: impl FnOnce(&mut Nic)) -> Self {
        NIC.set(Some(Nic::roce()));
        nic(adjust);
        Self
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        let nic = NIC.take().unwrap();
        if !std::thread::panicking() {
            assert_eq!(nic.misuses, [""; 0]);
            let mut live: Vec<_> = nic.objects.values().map(|object| object.kind).collect();
            live.sort_unstable();
            if nic.removal == Removal::Done {
                // The library frees nothing else of a device that has gone.
                live.retain(|&kind| kind == "context");
            }
            assert_eq!(live, nic.expected_leaks);
            for object in nic.objects.into_values() {
                // SAFETY: `create` made the box, and the device that leaked it is gone.
                drop(unsafe { Box::from_raw(object.pointer) });
            }
        }
    }
}

pub struct FakeDevice {
    pub name: &'static str,
    pub transport: ibv_transport_type,
    pub active_ports: Vec<bool>,
    /// Changes the limits that it reports.
    pub model: Model,
    /// The codes of its ports' speed and width, if they are not those of [`Nic::port`].
    pub speed: Option<(u8, u8)>,
}

impl FakeDevice {
    pub fn new(name: &'static str, active_ports: &[bool]) -> Self {
        Self {
            name,
            transport: IBV_TRANSPORT_IB,
            active_ports: active_ports.into(),
            model: Model::Manual,
            speed: None,
        }
    }
}

struct Object {
    kind: &'static str,
    pointer: *mut dyn Any,
    parents: Vec<usize>,
    locked_bytes: usize,
}

/// Events behind a descriptor that is readable while there are any.
struct EventQueue<T> {
    fd: OwnedFd,
    events: VecDeque<T>,
    unacknowledged: u32,
}

impl<T> Default for EventQueue<T> {
    fn default() -> Self {
        let fd = eventfd(0, EventfdFlags::SEMAPHORE).unwrap();
        Self { fd, events: VecDeque::new(), unacknowledged: 0 }
    }
}

impl<T> EventQueue<T> {
    fn push(&mut self, event: T) {
        rustix::io::write(&self.fd, &1u64.to_ne_bytes()).unwrap();
        self.events.push_back(event);
    }

    fn discard(&mut self, is_stale: impl Fn(&T) -> bool) {
        let fd = &self.fd;
        self.events.retain(|event| !(is_stale(event) && rustix::io::read(fd, &mut [0; 8]).is_ok()));
    }

    fn pop(&mut self, misuses: &mut Vec<String>) -> Result<T, i32> {
        // SAFETY: the descriptor is open.
        if unsafe { libc::fcntl(self.fd.as_raw_fd(), libc::F_GETFL) } & libc::O_NONBLOCK == 0 {
            misuses.push("a read that could block".into());
        }
        let event = self.events.pop_front().ok_or(libc::EAGAIN)?;
        rustix::io::read(&self.fd, &mut [0; 8]).unwrap();
        self.unacknowledged += 1;
        Ok(event)
    }
}

#[derive(Default)]
struct Cq {
    entries: VecDeque<ibv_wc>,
    /// Entries that take up room until the next poll, and are not reported.
    hidden: usize,
    depth: usize,
    /// Whether it is armed and, if so, for solicited entries only.
    armed: Option<bool>,
}

pub struct FakeQp {
    pointer: *mut ibv_qp,
    cap: ibv_qp_cap,
    pub state: ibv_qp_state,
    /// As they were when it became ready to send.
    pub attributes: ibv_qp_attr,
    /// The work requests that hold a place, until their completion or a later one has been polled.
    unpolled: VecDeque<u64>,
    /// The work requests that have not been run.
    waiting: VecDeque<Posted>,
    half_filled: Option<(u64, ibv_sge)>,
    /// Its own receive queue, unless it uses the shared one.
    pub receives: Option<VecDeque<(u64, ibv_sge)>>,
}

/// How far the kernel is with removing the device.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Removal {
    #[default]
    NotBegun,
    /// Commands fail, but the device may still touch memory.
    Begun,
    Done,
}

/// Something that happens in the device just before a call, given by its number.
pub type Interruption = (usize, fn(&mut Nic));

#[derive(Default)]
pub struct Nic {
    pub devices: Vec<FakeDevice>,
    pub limits: ibv_device_attr,
    pub port: ibv_port_attr,
    pub gids: BTreeMap<u32, (Ipv6Addr, ibv_gid_type)>,
    pub pkeys: Vec<u16>,
    /// The most that a QP may ask for.
    pub max_cap: ibv_qp_cap,
    /// What a QP gets, if that is not what it asked for.
    pub granted_cap: Option<ibv_qp_cap>,
    pub lock_limit: usize,
    /// The directory that stands for each device's under `/sys`.
    pub sysfs: String,
    /// The completion vector of each CQ.
    pub vectors: Vec<i32>,
    pub removal: Removal,
    /// Whether a QP's completions outlast it, as on Soft-RoCE.
    pub keeps_completions: bool,

    /// The calls so far that could have failed, by name.
    pub calls: Vec<&'static str>,
    /// The number of a call that fails with `EIO`.
    pub failing_call: Option<usize>,
    /// A function that always fails, and its error.
    pub refusal: Option<(&'static str, i32)>,
    pub interruption: Option<Interruption>,
    /// How many more requests, of either kind, are taken before `ENOMEM`.
    pub room: usize,
    pub expected_leaks: Vec<&'static str>,

    pub qps: BTreeMap<u32, FakeQp>,
    /// The rights of each region, by remote key.
    pub rights: BTreeMap<u32, u32>,
    /// The requests of each `post_send`.
    pub doorbells: Vec<Vec<Posted>>,
    pub receives: VecDeque<(u64, ibv_sge)>,

    model: Model,
    /// The IOVAs of each region, and the address of the first, by remote key.
    ranges: BTreeMap<u32, (Range<u64>, u64)>,
    /// The remote keys of deregistered regions, which mlx5 uses again, the last first.
    free_keys: Vec<u32>,
    /// The windows, by all but the low byte of their keys.
    windows: BTreeMap<u32, windows::FakeWindow>,
    srq_depth: usize,
    objects: BTreeMap<usize, Object>,
    misuses: Vec<String>,
    last_number: u32,
    cqs: BTreeMap<*mut ibv_cq, Cq>,
    send_cq: *mut ibv_cq,
    receive_cq: *mut ibv_cq,
    channel: EventQueue<*mut ibv_cq>,
    async_events: EventQueue<ibv_async_event>,
}

impl Nic {
    fn roce() -> Self {
        let limits = ibv_device_attr {
            max_mr_size: 1 << 40,
            max_qp: 1 << 16,
            max_qp_wr: 1 << 14,
            max_sge: 30,
            max_cqe: 1 << 20,
            max_mr: 1 << 20,
            max_qp_rd_atom: 16,
            max_qp_init_rd_atom: 16,
            atomic_cap: IBV_ATOMIC_HCA,
            max_srq: 1 << 10,
            max_srq_wr: 1 << 14,
            ..Default::default()
        };
        let port = ibv_port_attr {
            active_mtu: IBV_MTU_4096,
            gid_tbl_len: 1024,
            max_msg_sz: 1 << 30,
            link_layer: IBV_LINK_LAYER_ETHERNET as u8,
            ..Default::default()
        };
        let mut nic = Self {
            devices: vec![FakeDevice::new("fake0", &[true])],
            limits,
            port,
            pkeys: vec![0xffff],
            max_cap: ibv_qp_cap { max_send_sge: 30, max_inline_data: 512, ..Default::default() },
            lock_limit: usize::MAX,
            room: usize::MAX,
            ..Default::default()
        };
        nic.set_gids(&[(0, "::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2)]);
        nic
    }

    pub fn set_gids(&mut self, entries: &[(u32, &str, ibv_gid_type)]) {
        self.gids =
            entries.iter().map(|&(index, ip, kind)| (index, (ip.parse().unwrap(), kind))).collect();
    }

    pub fn live_objects(&self) -> usize {
        self.objects.len()
    }

    pub fn locked_bytes(&self) -> usize {
        self.objects.values().map(|object| object.locked_bytes).sum()
    }

    pub fn calls_of(&self, name: &str) -> usize {
        self.calls.iter().filter(|&&call| call == name).count()
    }

    pub fn raise(&mut self, event_type: ibv_event_type, qp: Option<u32>) {
        let mut event = ibv_async_event { event_type, ..Default::default() };
        event.element.qp = qp.map_or(core::ptr::null_mut(), |number| self.qps[&number].pointer);
        self.async_events.push(event);
    }

    pub fn finish_removal(&mut self) {
        self.removal = Removal::Done;
        self.raise(IBV_EVENT_DEVICE_FATAL, None);
    }

    /// Starts a call that can fail.
    fn enter(&mut self, name: &'static str) -> Result<(), i32> {
        let number = self.calls.len();
        self.calls.push(name);
        if let Some((_, interrupt)) = self.interruption.take_if(|(call, _)| *call == number) {
            interrupt(self);
        }
        let is_gone = match name {
            "post_send" | "doorbell" | "post_srq_recv" | "post_recv" => false,
            "poll_cq" | "req_notify_cq" | "get_async_event" => false,
            "get_cq_event" => self.removal == Removal::Done,
            _ => self.removal != Removal::NotBegun,
        };
        match self.refusal {
            _ if is_gone => Err(libc::EIO),
            _ if self.failing_call == Some(number) => Err(libc::EIO),
            Some((refused, errno)) if refused == name => Err(errno),
            _ => Ok(()),
        }
    }

    /// Fails a call that no correct program makes.
    fn require(&mut self, condition: bool, misuse: &str) -> Result<(), i32> {
        if !condition {
            self.misuses.push(misuse.into());
        }
        condition.then_some(()).ok_or(libc::EINVAL)
    }

    fn require_live<T>(&mut self, object: *mut T) -> Result<(), i32> {
        self.require(self.objects.contains_key(&object.addr()), "an object that is not live")
    }

    fn create<T: 'static>(
        &mut self,
        kind: &'static str,
        value: T,
        parents: &[usize],
        locked_bytes: usize,
    ) -> Result<*mut T, i32> {
        self.require(
            parents.iter().all(|parent| self.objects.contains_key(parent)),
            "a dead parent",
        )?;
        if self.locked_bytes() + locked_bytes > self.lock_limit {
            return Err(libc::ENOMEM);
        }
        let pointer = Box::into_raw(Box::new(value));
        self.objects.insert(
            pointer.addr(),
            Object { kind, pointer, parents: parents.into(), locked_bytes },
        );
        Ok(pointer)
    }

    fn destroy<T>(&mut self, object: *mut T) -> Result<(), i32> {
        self.require_live(object)?;
        let is_context = self.objects[&object.addr()].kind == "context";
        if self.removal != Removal::NotBegun && !is_context {
            return Err(libc::EIO);
        }
        if self.objects.values().any(|other| other.parents.contains(&object.addr())) {
            let is_expected = !self.expected_leaks.is_empty() || self.removal == Removal::Done;
            self.require(is_expected, "destroying a parent before its child")?;
            // A context closes regardless.
            if !is_context {
                return Err(libc::EBUSY);
            }
        }
        let unacknowledged = self.channel.unacknowledged + self.async_events.unacknowledged;
        self.require(unacknowledged == 0, "destroying with an event unacknowledged")?;
        // SAFETY: `create` made the box, and it was live until now.
        drop(unsafe { Box::from_raw(self.objects.remove(&object.addr()).unwrap().pointer) });
        Ok(())
    }
}
