//! fi_endpoint(3), and the names of fi_cm(3).

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

use rclink_host::names::{ByName, Name};

use super::{
    Class, atomic, closing, copy_out, give, info, message, new_fid, own, read, rma, started,
    status, unsupported,
};
use crate::abi::*;
use crate::domain::{Binding, Domain, EndpointId, Shared, State};
use crate::endpoint::{COUNTED, Endpoint, Setup, Side};
use crate::errno::{Errno, INVALID, Result, ensure};
use crate::info::{RX_FLAGS, TX_FLAGS};

/// As in libfabric's own providers.
const MIN_MULTI_RECEIVE: usize = 16 << 10;
const BAD_STATE: Errno = Errno(FI_EOPBADSTATE);

static FID: fi_ops = fi_ops { bind, control, ..closing::<fid_ep>() };
static OPS: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel,
    getopt: get_option,
    setopt: set_option,
    tx_ctx: unsupported,
    rx_ctx: unsupported,
    rx_size_left: unsupported,
    tx_size_left: unsupported,
};
static NAMES: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: set_name,
    getname: get_name,
    getpeer: unsupported,
    connect: unsupported,
    listen: unsupported,
    accept: unsupported,
    reject: unsupported,
    shutdown: unsupported,
    join: unsupported,
};
static COLLECTIVES: fi_ops_collective = fi_ops_collective {
    size: size_of::<fi_ops_collective>(),
    barrier: unsupported,
    broadcast: unsupported,
    alltoall: unsupported,
    allreduce: unsupported,
    allgather: unsupported,
    reduce_scatter: unsupported,
    reduce: unsupported,
    scatter: unsupported,
    gather: unsupported,
    msg: unsupported,
    barrier2: unsupported,
};

/// Its cells are touched only under the domain's lock.
pub struct EndpointHandle {
    domain: Arc<Domain>,
    /// It has no worker until it is enabled, or is asked for its name. By then its vector says how large the job is.
    opened: Cell<Option<EndpointId>>,
    /// What the program has chosen, until the endpoint has a worker and takes this over.
    setup: Cell<Setup>,
    is_enabled: Cell<bool>,
}

impl EndpointHandle {
    /// Runs `action` on the endpoint, if that is enabled.
    #[inline(always)]
    pub fn with<R>(
        &self,
        action: impl FnOnce(&mut Endpoint, &mut Shared) -> Result<R>,
    ) -> Result<R> {
        self.domain.with(
            #[inline(always)]
            |State { endpoints, shared, .. }| {
                let id = self.opened.get().filter(|_| self.is_enabled.get()).ok_or(BAD_STATE)?;
                action(&mut endpoints[id.0], shared)
            },
        )
    }

    fn change<R>(
        &self,
        change: impl FnOnce(&mut Setup, &mut Vec<Binding>) -> Result<R>,
    ) -> Result<R> {
        self.domain.with(|state| {
            if let Some(id) = self.opened.get() {
                return change(&mut state.endpoints[id.0].setup, &mut state.bound);
            }
            let mut setup = self.setup.get();
            change(&mut setup, &mut state.bound).inspect(|_| self.setup.set(setup))
        })
    }

    fn open<'a>(&self, state: &'a mut State) -> Result<&'a mut Endpoint> {
        if let Some(id) = self.opened.get() {
            return Ok(&mut state.endpoints[id.0]);
        }
        let id = EndpointId(state.endpoints.vacant_key());
        let endpoint = Endpoint::open(id, self.setup.get(), &state.shared)?;
        self.opened.set(Some(id));
        Ok(state.endpoints.vacant_entry().insert(endpoint))
    }

    fn enable(&self) -> Result {
        let Setup { caps, vector, transmit, receive, counters, .. } =
            self.change(|setup, _| Ok(*setup))?;
        ensure(vector.is_some(), FI_ENOAV)?;
        let counts = |kinds: u64| {
            COUNTED.iter().zip(counters).any(|(kind, id)| kind & kinds != 0 && id.is_some())
        };
        for (side, kinds) in [(transmit, FI_SEND | FI_READ | FI_WRITE), (receive, FI_RECV)] {
            ensure(caps & kinds == 0 || side.queue.is_some() || counts(kinds), FI_ENOCQ)?;
        }
        self.domain.with(|state| self.open(state).map(|_| self.is_enabled.set(true)))
    }
}

impl Class for fid_ep {
    const CLASS: usize = FI_CLASS_EP;
    const OPS: &'static fi_ops = &FID;
    type Own = EndpointHandle;

    fn close(handle: &EndpointHandle) -> Result {
        let Setup { vector, transmit, receive, counters, .. } =
            handle.change(|setup, _| Ok(*setup))?;
        if let Some(id) = handle.domain.with(|_| handle.opened.get()) {
            Endpoint::close(&handle.domain, id);
        }
        handle.domain.with(|state| {
            let queues = [transmit.queue, receive.queue].into_iter().flatten().map(Binding::Queue);
            let counters = counters.into_iter().flatten().map(Binding::Counter);
            queues
                .chain(counters)
                .chain(vector.map(Binding::Vector))
                .for_each(|it| state.unbind(it));
        });
        Ok(())
    }
}

pub unsafe extern "C" fn open(
    domain: *mut fid_domain,
    given: *mut fi_info,
    into: *mut *mut fid_ep,
    context: Context,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (domain, given) = (own(domain)?.clone(), read(given)?);
        let attributes = info::attributes(&given);
        ensure(!into.is_null() && attributes.ep.r#type == FI_EP_RDM, FI_EINVAL)?;
        let (tx_flags, rx_flags) = (attributes.tx.op_flags, attributes.rx.op_flags);
        ensure(tx_flags & !TX_FLAGS == 0 && rx_flags & !RX_FLAGS == 0, FI_EBADFLAGS)?;
        let setup = Setup {
            caps: attributes.caps | attributes.rx.caps & (FI_DIRECTED_RECV | FI_SOURCE),
            name: info::name(given.src_addr, given.src_addrlen)?,
            transmit: Side { default_flags: tx_flags, ..Side::default() },
            receive: Side { default_flags: rx_flags, ..Side::default() },
            min_multi_receive: MIN_MULTI_RECEIVE,
            ..Setup::default()
        };
        let public = fid_ep {
            fid: new_fid::<fid_ep>(context),
            ops: &OPS,
            cm: &NAMES,
            msg: &message::UNTAGGED,
            rma: &rma::OPS,
            tagged: &message::TAGGED,
            atomic: &atomic::OPS,
            collective: &COLLECTIVES,
        };
        let handle = EndpointHandle {
            domain,
            opened: None.into(),
            setup: setup.into(),
            is_enabled: false.into(),
        };
        give(into, public, handle);
        Ok(())
    })
}

unsafe extern "C" fn bind(endpoint: *mut fid, other: *mut fid, flags: u64) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let handle = own(endpoint.cast::<fid_ep>())?;
        let (domain, binding) =
            match read(other)?.fclass {
                FI_CLASS_EQ => return Ok(()),
                FI_CLASS_AV => own(other.cast::<fid_av>())
                    .map(|(domain, id)| (domain, Binding::Vector(*id)))?,
                FI_CLASS_CQ => {
                    own(other.cast::<fid_cq>()).map(|it| (&it.domain, Binding::Queue(it.id)))?
                }
                _ => own(other.cast::<fid_cntr>())
                    .map(|(domain, id)| (domain, Binding::Counter(*id)))?,
            };
        ensure(Arc::ptr_eq(domain, &handle.domain), FI_EDOMAIN)?;
        handle.change(|setup, bound| {
            ensure(!handle.is_enabled.get(), FI_EOPBADSTATE)?;
            let uses;
            (*setup, uses) = with_binding(*setup, binding, flags)?;
            bound.extend(std::iter::repeat_n(binding, uses));
            Ok(())
        })
    })
}

/// Gives the new set-up, and in how many places that has the object.
fn with_binding(mut setup: Setup, binding: Binding, flags: u64) -> Result<(Setup, usize)> {
    let mut uses = 0;
    let mut fill = |was_empty: bool| ensure(was_empty, FI_EINVAL).map(|()| uses += 1);
    match binding {
        Binding::Vector(id) => fill(setup.vector.replace(id).is_none())?,
        Binding::Queue(id) => {
            ensure(flags & !(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION) == 0, FI_EBADFLAGS)?;
            for (kind, side) in [(FI_SEND, &mut setup.transmit), (FI_RECV, &mut setup.receive)] {
                if flags & kind != 0 {
                    fill(side.queue.replace(id).is_none())?;
                    side.is_selective = flags & FI_SELECTIVE_COMPLETION != 0;
                }
            }
        }
        Binding::Counter(id) => {
            ensure(COUNTED.iter().fold(flags, |rest, kind| rest & !kind) == 0, FI_EBADFLAGS)?;
            for (kind, counter) in COUNTED.iter().zip(&mut setup.counters) {
                if flags & kind != 0 {
                    fill(counter.replace(id).is_none())?;
                }
            }
        }
    }
    Ok((setup, uses))
}

unsafe extern "C" fn control(endpoint: *mut fid, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (handle, flags) = (own(endpoint.cast::<fid_ep>())?, argument.cast::<u64>());
        if command == FI_ENABLE {
            return handle.enable();
        }
        ensure([FI_GETOPSFLAG, FI_SETOPSFLAG].contains(&command), FI_ENOSYS)?;
        handle.change(|setup, _| {
            let (side, allowed) = match read(flags)? & (FI_SEND | FI_RECV) {
                FI_SEND => (&mut setup.transmit, TX_FLAGS | FI_SEND),
                FI_RECV => (&mut setup.receive, RX_FLAGS | FI_RECV),
                _ => return Err(INVALID),
            };
            if command == FI_GETOPSFLAG {
                flags.write(side.default_flags);
            } else {
                ensure(*flags & !allowed == 0, FI_EBADFLAGS)?;
                side.default_flags = *flags & !(FI_SEND | FI_RECV);
            }
            Ok(())
        })
    })
}

unsafe extern "C" fn cancel(endpoint: *mut fid, context: Context) -> isize {
    started(|| {
        // SAFETY: the caller keeps to the manual.
        unsafe { own(endpoint.cast::<fid_ep>()) }?.with(|endpoint, shared| {
            endpoint.cancel(shared, context);
            Ok(())
        })
    })
}

unsafe extern "C" fn get_option(
    endpoint: *mut fid,
    level: c_int,
    name: c_int,
    into: *mut usize,
    room: *mut usize,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        ensure((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        let value =
            own(endpoint.cast::<fid_ep>())?.change(|setup, _| Ok(setup.min_multi_receive))?;
        ensure(
            copy_out(&value.to_ne_bytes(), into.cast(), room)? == size_of::<usize>(),
            FI_ETOOSMALL,
        )
    })
}

unsafe extern "C" fn set_option(
    endpoint: *mut fid,
    level: c_int,
    name: c_int,
    value: *const usize,
    len: usize,
) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        ensure((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), FI_ENOPROTOOPT)?;
        ensure(len == size_of::<usize>(), FI_EINVAL)?;
        own(endpoint.cast::<fid_ep>())?
            .change(|setup, _| read(value).map(|it| setup.min_multi_receive = it))
    })
}

unsafe extern "C" fn set_name(endpoint: *mut fid, packed: *const u8, len: usize) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let (handle, name) =
            (own(endpoint.cast::<fid_ep>())?, info::name(packed, len)?.ok_or(INVALID)?);
        handle.change(|setup, _| {
            ensure(handle.opened.get().is_none(), FI_EOPBADSTATE).map(|()| setup.name = Some(name))
        })
    })
}

unsafe extern "C" fn get_name(endpoint: *mut fid, into: *mut u8, room: *mut usize) -> c_int {
    // SAFETY: the caller keeps to the manual.
    status(|| unsafe {
        let handle = own(endpoint.cast::<fid_ep>())?;
        let name =
            handle.domain.with(|state| handle.open(state)?.worker.name().ok_or(BAD_STATE))?;
        ensure(copy_out(&name.to_bytes(), into, room)? == Name::LEN, FI_ETOOSMALL)
    })
}
