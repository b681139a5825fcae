//! fi_av(3).

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use rclink_host::names::Name;

use super::{
    Class, closing, copy_out, copy_text, count, give, list, new_fid, own, read, status, text,
    unsupported,
};
use crate::abi::*;
use crate::address::resolve;
use crate::domain::{Binding, Domain, VectorId};
use crate::errno::{Errno, INVALID, Result, ensure};
use crate::vector::{Address, Vector};

static FID: fi_ops = closing::<fid_av>();
static OPS: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert,
    insertsvc: insert_service,
    insertsym: unsupported,
    remove,
    lookup,
    straddr: describe,
    av_set: unsupported,
};

impl Class for fid_av {
    const CLASS: usize = FI_CLASS_AV;
    const OPS: &'static fi_ops = &FID;
    type Own = (Arc<Domain>, VectorId);

    fn close(&(ref domain, id): &Self::Own) -> Result {
        domain.with(|state| {
            ensure(!state.bound.contains(&Binding::Vector(id)), FI_EBUSY)?;
            state.shared.vectors.0.remove(id.0);
            Ok(())
        })
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    attributes: *mut fi_av_attr,
    into: *mut *mut fid_av,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (domain, asked) = (own(domain)?, read(attributes)?);
        ensure(!into.is_null() && (FI_AV_UNSPEC..=FI_AV_TABLE).contains(&asked.r#type), FI_EINVAL)?;
        // It can be neither shared by name nor asynchronous.
        ensure(asked.name.is_null() && asked.flags & !FI_SYMMETRIC == 0, FI_ENOSYS)?;
        if asked.r#type == FI_AV_UNSPEC {
            (*attributes).r#type = FI_AV_TABLE;
        }
        let id =
            VectorId(domain.with(|state| state.shared.vectors.0.insert(Vector::new(asked.count))));
        give(into, fid_av { fid: new_fid::<fid_av>(context), ops: &OPS }, (domain.clone(), id));
        Ok(())
    })
}

/// Inserts the names that are good, and gives how many those were.
///
/// # Safety
/// `addresses` is null or has room for them all. So is `errors`, if the flags have `FI_SYNC_ERR`.
unsafe fn insert_each(
    vector: *mut fid_av,
    names: impl Iterator<Item = Result<Name>>,
    addresses: *mut u64,
    flags: u64,
    errors: *mut c_int,
) -> Result<usize> {
    // SAFETY: the caller's promise.
    let &(ref domain, id) = unsafe { own(vector) }?;
    ensure(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
    let mut inserted = 0;
    for (index, name) in names.enumerate() {
        let name = name
            .and_then(|name| ensure(name.address().port() != 0, FI_EADDRNOTAVAIL).and(Ok(name)));
        let address = name.map(|name| domain.with(|state| state.shared.vectors[id].insert(name)));
        inserted += usize::from(address.is_ok());
        if !addresses.is_null() {
            // SAFETY: the caller's promise.
            unsafe { addresses.add(index).write(address.map_or(FI_ADDR_NOTAVAIL, |it| it.0)) };
        }
        if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
            // SAFETY: the caller's promise.
            unsafe { errors.add(index).write(address.err().map_or(0, |Errno(errno)| errno)) };
        }
    }
    Ok(inserted)
}

unsafe extern "C" fn insert(
    vector: *mut fid_av,
    packed: *const u8,
    len: usize,
    addresses: *mut u64,
    flags: u64,
    errors: *mut c_int,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    count(|| unsafe {
        let packed = list(packed.cast::<[u8; Name::LEN]>(), len)?;
        let names = packed.iter().map(|bytes| Ok(Name::from_bytes(bytes)?));
        insert_each(vector, names, addresses, flags, errors)
    }) as c_int
}

unsafe extern "C" fn insert_service(
    vector: *mut fid_av,
    node: *const c_char,
    service: *const c_char,
    address: *mut u64,
    flags: u64,
    error: *mut c_int,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    count(|| unsafe {
        let (node, service) = (text(node)?.ok_or(INVALID)?, text(service)?);
        // With no service, the node is a name as `fi_av_straddr` prints it.
        let name = match service {
            None => node.parse().map_err(|_| INVALID),
            Some(_) => resolve(node, service).map(Name::public),
        };
        insert_each(vector, [name].into_iter(), address, flags, error)
    }) as c_int
}

unsafe extern "C" fn remove(
    vector: *mut fid_av,
    addresses: *const u64,
    len: usize,
    flags: u64,
) -> c_int {
    status(|| {
        // SAFETY: the caller keeps to the manual.
        let (&(ref domain, id), addresses) = unsafe { (own(vector)?, list(addresses, len)?) };
        ensure(flags == 0, FI_EBADFLAGS)?;
        domain.with(|state| {
            let mut were_all_there = true;
            for &address in addresses {
                were_all_there &= state.shared.vectors[id].remove(Address(address));
                let bound =
                    state.endpoints.iter_mut().filter(|(_, it)| it.setup.vector == Some(id));
                bound.for_each(|(_, endpoint)| endpoint.forget(Address(address)));
            }
            ensure(were_all_there, FI_EINVAL)
        })
    })
}

unsafe extern "C" fn lookup(
    vector: *mut fid_av,
    address: u64,
    into: *mut u8,
    room: *mut usize,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let &(ref domain, id) = own(vector)?;
        let name = domain.with(|state| state.shared.vectors[id].name(Address(address)));
        copy_out(&name.ok_or(INVALID)?.to_bytes(), into, room).map(drop)
    })
}

unsafe extern "C" fn describe(
    _: *mut fid_av,
    packed: *const u8,
    into: *mut c_char,
    room: *mut usize,
) -> *const c_char {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let name = Name::from_bytes(list(packed, Name::LEN)?);
        let text = name.map_or_else(|error| error.to_string(), |name| name.to_string());
        copy_text(text.as_bytes(), into.cast(), read(room)?);
        room.write(text.len() + 1);
        Ok(())
    });
    into
}
