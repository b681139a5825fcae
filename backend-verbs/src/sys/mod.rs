//! The C interface of libibverbs, its loading, and safe calls for all but the posts.

use core::mem::{self, ManuallyDrop};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rclink::{SetupError, SetupErrorKind};

/// Turns the generated declarations into a table of pointers.
macro_rules! functions {
    ($(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        /// The library's entry points. Posts and polls go through `ibv_context_ops` instead.
        #[derive(Clone, Copy)]
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)*
        }

        impl Functions {
            /// Finds every function, or names the first that is missing.
            pub(super) fn find(library: &super::Library) -> Result<Self, &'static str> {
                Ok(Self {
                    $($name: {
                        let symbol = concat!(stringify!($name), "\0").as_bytes();
                        // SAFETY: the type is the one that the header declares for this name.
                        *unsafe { library.get(symbol) }.map_err(|_| stringify!($name))?
                    },)*
                })
            }
        }
    };
}

#[allow(non_camel_case_types)]
#[cfg_attr(not(test), allow(dead_code, reason = "only the fake library uses some constants"))]
#[rustfmt::skip]
mod generated;

mod context;
mod handle;
#[cfg(test)]
mod layout;
mod linux;
mod objects;

pub use context::{AsyncEvent, Context, DeviceList, ListedDevice};
pub use generated::*;
pub use linux::{numa_node, queued_bytes, send_through};
pub use objects::{Channel, Cq, Owned, QpParents, ReceiveSource};

/// The types that the generated code uses but does not define.
#[allow(non_camel_case_types)]
mod supplied {
    pub use libc::{
        c_char, c_int, c_uint, c_ulonglong, c_ushort, c_void, pthread_cond_t, pthread_mutex_t,
    };

    pub type ibv_ah = c_void;
    pub type ibv_mw_bind = c_void;
    pub type ibv_wq = c_void;
    /// The exported `ibv_query_port` fills the fields up to `flags`.
    pub type _compat_ibv_port_attr = super::ibv_port_attr;
}

/// The provider's `post_send`.
pub type PostSend =
    unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> i32;
/// The provider's `post_srq_recv` or `post_recv`.
pub type PostReceive<Queue> =
    unsafe extern "C" fn(*mut Queue, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> i32;
/// The provider's `poll_cq`.
pub type PollCq = unsafe extern "C" fn(*mut ibv_cq, i32, *mut ibv_wc) -> i32;
/// The provider's `req_notify_cq`.
pub type NotifyCq = unsafe extern "C" fn(*mut ibv_cq, i32) -> i32;

macro_rules! zero_by_default {
    ($($type:ty),* $(,)?) => {$(
        impl Default for $type {
            fn default() -> Self {
                // SAFETY: it holds only integers and raw pointers.
                unsafe { mem::zeroed() }
            }
        }
    )*};
}

zero_by_default! {
    ibv_ah_attr, ibv_async_event, ibv_device_attr, ibv_gid_entry, ibv_port_attr, ibv_qp_attr,
    ibv_qp_cap, ibv_qp_init_attr, ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_srq_init_attr, ibv_wc,
}

impl Functions {
    /// Opens the system's libibverbs.
    pub fn load() -> Result<Self, SetupError> {
        Self::load_from("libibverbs.so.1")
    }

    fn load_from(file: &str) -> Result<Self, SetupError> {
        const ABSENT: &str = "install rdma-core (on Debian and Ubuntu, libibverbs1 and \
            ibverbs-providers; on Fedora and RHEL, libibverbs)";
        const TOO_OLD: &str = "libibverbs lacks this function; install rdma-core 32 or later";
        let unavailable = |step, remedy| SetupError::new(SetupErrorKind::Unavailable, step, remedy);
        // SAFETY: the initialisers of libibverbs ask nothing of the program.
        let library = unsafe { Library::open(Some(file), RTLD_NOW | RTLD_LOCAL) }
            .map_err(|_| unavailable("loading libibverbs.so.1", ABSENT))?;
        // It is never unloaded: it keeps its providers and devices in globals that it cannot free.
        Self::find(&ManuallyDrop::new(library)).map_err(|symbol| unavailable(symbol, TOO_OLD))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_says_what_to_install() {
        let error = Functions::load_from("libibverbs-absent.so").err().unwrap();
        assert_eq!(error.kind(), SetupErrorKind::Unavailable);
        assert!(error.to_string().contains("install rdma-core"), "{error}");
    }

    #[test]
    fn a_missing_function_is_named_at_loading() {
        let error = Functions::load_from("libc.so.6").err().unwrap();
        assert!(error.step().starts_with("ibv_"), "{error}");
        assert!(error.to_string().contains("rdma-core 32"), "{error}");
    }
}
