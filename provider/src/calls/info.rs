//! fi_getinfo(3).

use std::ffi::{c_char, c_int};
use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::null_mut;

use rclink_host::names::Name;

use super::{list, read, status, text};
use crate::abi::*;
use crate::address::{choose, resolve};
use crate::errno::{Errno, Result, ensure};
use crate::info::{Attributes, FABRIC_NAME};
use crate::settings;

/// libfabric copies each struct at the size that it has in its own release, which may be a later one.
const SPARE_BYTES: usize = 256;

pub unsafe extern "C" fn getinfo(
    api_version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    into: *mut *mut fi_info,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        ensure(!into.is_null(), FI_EINVAL)?;
        let hints = hints.as_ref();
        let asked = hints.map_or(Attributes::unhinted(), |hints| attributes(hints));
        let offer = asked.offer(api_version, settings::load(0)?.config())?;
        let (mut source, mut destination, mut interface, mut fabric) =
            (None, None, None, null_mut());
        if let Some(hints) = hints {
            ensure(hints.addr_format == FI_FORMAT_UNSPEC, FI_ENODATA)?;
            source = name(hints.src_addr, hints.src_addrlen).map_err(|_| Errno(FI_ENODATA))?;
            destination =
                name(hints.dest_addr, hints.dest_addrlen).map_err(|_| Errno(FI_ENODATA))?;
            interface = text(asked.domain.name)?;
            if let Ok(wanted) = read(hints.fabric_attr) {
                ensure(text(wanted.name)?.is_none_or(|name| name == FABRIC_NAME), FI_ENODATA)?;
                fabric = wanted.fabric;
            }
        }
        match (text(node)?, text(service)?) {
            (None, None) => {}
            (None, port) if flags & FI_SOURCE != 0 => {
                source = Some(Name::public(resolve(&Ipv4Addr::UNSPECIFIED.to_string(), port)?));
            }
            (Some(node), port) if flags & FI_SOURCE != 0 => {
                source = Some(Name::public(resolve(node, port)?))
            }
            (node, port) => {
                destination = Some(Name::public(resolve(node.unwrap_or("localhost"), port)?))
            }
        }
        let local = choose(
            source.map(|it| it.address().ip()),
            interface,
            destination.map(|it| it.address()),
        )?;
        let source = source.unwrap_or(Name::public(SocketAddr::new(local.ip, 0)));

        let fabric_name = allocate_text(FABRIC_NAME);
        into.write(allocate(&[fi_info {
            next: null_mut(),
            caps: offer.caps,
            mode: 0,
            addr_format: FI_FORMAT_UNSPEC,
            src_addrlen: Name::LEN,
            dest_addrlen: destination.map_or(0, |_| Name::LEN),
            src_addr: allocate(&source.to_bytes()),
            dest_addr: destination.map_or(null_mut(), |name| allocate(&name.to_bytes())),
            handle: null_mut(),
            tx_attr: allocate(&[offer.tx]),
            rx_attr: allocate(&[offer.rx]),
            ep_attr: allocate(&[offer.ep]),
            domain_attr: allocate_domain(fi_domain_attr {
                name: allocate_text(&local.interface),
                ..offer.domain
            }),
            // libfabric fills in the provider's name and the versions.
            fabric_attr: allocate(&[fi_fabric_attr {
                fabric,
                name: fabric_name,
                prov_name: null_mut(),
                prov_version: 0,
                api_version,
            }]),
            nic: null_mut(),
        }]));
        Ok(())
    })
}

/// # Safety
/// Each of its pointers is null or valid.
pub(super) unsafe fn attributes(info: &fi_info) -> Attributes {
    let any = Attributes::any();
    // SAFETY: the caller's promise.
    unsafe {
        Attributes {
            caps: info.caps,
            tx: read(info.tx_attr).unwrap_or(any.tx),
            rx: read(info.rx_attr).unwrap_or(any.rx),
            ep: read(info.ep_attr).unwrap_or(any.ep),
            domain: read(info.domain_attr).unwrap_or(any.domain),
        }
    }
}

/// # Safety
/// `start` is null, or has `len` bytes.
pub(super) unsafe fn name(start: *const u8, len: usize) -> Result<Option<Name>> {
    // SAFETY: the caller's promise.
    let unpack = || Ok(Name::from_bytes(unsafe { list(start, len) }?)?);
    (!start.is_null()).then(unpack).transpose()
}

/// A copy that libfabric can free, with zeros behind it.
fn allocate<T: Copy>(items: &[T]) -> *mut T {
    // SAFETY: `calloc` aligns for any of these types, and the room is checked before it is written.
    unsafe {
        let start = libc::calloc(1, size_of_val(items) + SPARE_BYTES).cast::<T>();
        assert!(!start.is_null(), "out of memory");
        start.copy_from_nonoverlapping(items.as_ptr(), items.len());
        start
    }
}

/// A later release has a field where this struct ends in padding, which a copy leaves undefined.
fn allocate_domain(attributes: fi_domain_attr) -> *mut fi_domain_attr {
    let (start, end) =
        (allocate(&[attributes]), std::mem::offset_of!(fi_domain_attr, tclass) + size_of::<u32>());
    // SAFETY: those bytes are within the struct.
    unsafe { start.cast::<u8>().add(end).write_bytes(0, size_of::<fi_domain_attr>() - end) };
    start
}

fn allocate_text(text: &str) -> *mut c_char {
    allocate(text.as_bytes()).cast()
}
