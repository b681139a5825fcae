//! Listing, opening and querying devices.

use core::ptr::NonNull;
use core::slice;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::rc::Rc;

use super::handle::Handle;
use super::*;
use crate::error::Errno;

/// The library's list of devices.
pub struct DeviceList {
    library: Functions,
    devices: NonNull<*mut ibv_device>,
    len: usize,
}

impl DeviceList {
    pub fn get(library: &Functions) -> Result<Self, Errno> {
        let mut len = 0;
        // SAFETY: the call only writes the length.
        let devices = NonNull::new(unsafe { (library.ibv_get_device_list)(&mut len) })
            .ok_or_else(Errno::last)?;
        Ok(Self { library: *library, devices, len: usize::try_from(len).unwrap_or(0) })
    }

    pub fn entries(&self) -> impl Iterator<Item = ListedDevice<'_>> {
        // SAFETY: the library returned this many pointers.
        let devices = unsafe { slice::from_raw_parts(self.devices.as_ptr(), self.len) };
        devices.iter().map(|&device| {
            // SAFETY: a device is valid until its list is freed.
            let ibv_device { name, ibdev_path, transport_type: transport, .. } = unsafe { *device };
            ListedDevice {
                list: self,
                device,
                name: text(&name),
                sysfs: text(&ibdev_path).into(),
                transport,
            }
        })
    }
}

fn text(chars: &[libc::c_char]) -> String {
    let bytes = chars.iter().map(|char| char.to_ne_bytes()[0]).take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: no entry outlives the list, and a device that was opened stays valid.
        unsafe { (self.library.ibv_free_device_list)(self.devices.as_ptr()) };
    }
}

pub struct ListedDevice<'a> {
    list: &'a DeviceList,
    device: *mut ibv_device,
    pub name: String,
    /// Its directory under `/sys`.
    pub sysfs: PathBuf,
    pub transport: ibv_transport_type,
}

impl ListedDevice<'_> {
    pub fn open(&self) -> Result<Context, Errno> {
        let library = self.list.library;
        // SAFETY: the list is live, and a context depends on nothing.
        let handle = unsafe {
            Handle::new(|| (library.ibv_open_device)(self.device), library.ibv_close_device)
        }?;
        Ok(Context(Rc::new((library, handle))))
    }
}

/// An open device. It closes with its last clone, and each object made from it holds one.
#[derive(Clone)]
pub struct Context(Rc<(Functions, Handle<ibv_context>)>);

/// What the library reports outside any completion queue.
pub struct AsyncEvent {
    pub kind: ibv_event_type,
    /// The tag of the QP, for the kinds that end one.
    pub qp_tag: Option<usize>,
}

impl Context {
    pub(super) fn library(&self) -> &Functions {
        &self.0.0
    }

    pub(super) fn as_ptr(&self) -> *mut ibv_context {
        self.0.1.as_ptr()
    }

    pub fn is_inherited(&self) -> bool {
        self.0.1.is_inherited()
    }

    /// The calls that the header makes inline, straight to the device's provider.
    pub fn provider(&self) -> ibv_context_ops {
        // SAFETY: the context is open.
        unsafe { (*self.as_ptr()).ops }
    }

    /// The completion vector for this thread's CPU, so that workers' interrupts are spread.
    pub(super) fn completion_vector(&self) -> i32 {
        // SAFETY: the context is open.
        let vectors = unsafe { (*self.as_ptr()).num_comp_vectors };
        (rustix::thread::sched_getcpu() % vectors.max(1) as usize) as i32
    }

    pub fn query_device(&self) -> Result<ibv_device_attr, Errno> {
        let mut limits = ibv_device_attr::default();
        // SAFETY: the context is open.
        Errno::check(unsafe { (self.library().ibv_query_device)(self.as_ptr(), &mut limits) })?;
        Ok(limits)
    }

    pub fn query_port(&self, port: u8) -> Result<ibv_port_attr, Errno> {
        let (query, mut attributes) = (self.library().ibv_query_port, ibv_port_attr::default());
        // SAFETY: the context is open, and the structure is at least as long as the call expects.
        Errno::check(unsafe { query(self.as_ptr(), port, &mut attributes) })?;
        Ok(attributes)
    }

    /// A GID, its type, and the index of its network interface.
    pub fn query_gid(&self, port: u8, index: u8) -> Result<([u8; 16], ibv_gid_type, u32), Errno> {
        let (query, mut entry) = (self.library()._ibv_query_gid_ex, ibv_gid_entry::default());
        let size = size_of_val(&entry);
        // SAFETY: the context is open, and the size is the entry's. Any bytes are a valid `raw`.
        unsafe {
            Errno::check(query(self.as_ptr(), port.into(), index.into(), &mut entry, 0, size))?;
            Ok((entry.gid.raw, entry.gid_type, entry.ndev_ifindex))
        }
    }

    pub fn query_pkey(&self, port: u8, index: u16) -> Result<u16, Errno> {
        let (query, mut pkey) = (self.library().ibv_query_pkey, 0);
        // SAFETY: the context is open.
        Errno::check(unsafe { query(self.as_ptr(), port, index.into(), &mut pkey) })?;
        Ok(u16::from_be(pkey))
    }

    pub fn async_descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.as_ptr()).async_fd) }
    }

    /// Takes an event and acknowledges it, because destroying its object would otherwise block.
    pub fn take_async_event(&self) -> Result<AsyncEvent, Errno> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open.
        Errno::check(unsafe { (self.library().ibv_get_async_event)(self.as_ptr(), &mut event) })?;
        let kind = event.event_type;
        let ends_qp = matches!(
            kind,
            IBV_EVENT_QP_FATAL
                | IBV_EVENT_QP_REQ_ERR
                | IBV_EVENT_QP_ACCESS_ERR
                | IBV_EVENT_QP_LAST_WQE_REACHED
        );
        // SAFETY: those kinds name a QP, which lives until the one acknowledgement.
        unsafe {
            let qp_tag = ends_qp.then(|| (*event.element.qp).qp_context.addr());
            (self.library().ibv_ack_async_event)(&mut event);
            Ok(AsyncEvent { kind, qp_tag })
        }
    }
}
