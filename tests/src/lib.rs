//! The harness of rclink's conformance suite.
//!
//! A scenario is a function of a [`Rig`], which opens ifaces on some [`Backend`].
//! [`on_every_backend!`] makes a test of it for each. Every scenario runs on the one type
//! [`Iface`], so a new backend adds almost nothing to the time that the suite takes to compile.
//!
//! ```text
//! cargo test -p rclink-tests --features log                    on loopback, shm, roce and tcp
//! cargo test -p rclink-tests -- --ignored verbs::              between rxe0 and rxe1
//! RCLINK_TEST_DEVICES=mlx5_0,mlx5_1 cargo test ...             between other devices
//! ```

pub mod backend;
mod clock;
pub mod dice;
mod drive;
pub mod host;
mod impostor;
pub mod logs;
mod node;
pub mod os;
pub mod process;
pub mod protocols;
mod rig;
pub mod tap;
mod values;
mod wakes;
mod workers;

pub use backend::Backend;
pub use clock::{Pace, TestClock};
pub use drive::Drive;
pub use impostor::Impostor;
pub use node::{Context, Done, Free, ID, Iface, Node, Received, Recorder};
pub use rig::{Link, Pair, Rig, Star, Wrapper, config, connect, loopback_rig};
pub use values::{SECOND, STALE, UNREACHABLE, around, contents, pattern, plain};
pub use wakes::Wakes;
pub use workers::{Crowd, Duo, Station, Worker, connect_peers, driving, introduce, worker_config};

/// Makes the tests `loopback::NAME`, `shm::NAME`, `roce_lossy::NAME`, `roce_udp::NAME`, `tcp::NAME` and
/// `verbs::NAME` of each scenario `fn NAME(&Rig)`.
///
/// Scenarios about something that TCP does not have come last, as `#[not_on_tcp = "REASON"] { NAME, .. }`.
/// They show as ignored there, with that reason.
#[macro_export]
macro_rules! on_every_backend {
    (
        $($scenario:ident),* $(,)?
        $(#[not_on_tcp = $reason:literal] { $($other:ident),+ $(,)? })*
    ) => {
        $crate::on_every_backend!(@tests $($scenario [])* $($($other [$reason])+)*);
    };
    (@tests $($scenario:ident [$($not_on_tcp:literal)?])*) => {
        mod loopback {
            $(#[test]
            fn $scenario() {
                super::$scenario(&$crate::Rig::new($crate::backend::Loopback::default()));
            })*
        }

        mod shm {
            $(#[test]
            fn $scenario() {
                super::$scenario(&$crate::Rig::new($crate::backend::Shm));
            })*
        }

        mod roce_lossy {
            $(#[test]
            fn $scenario() {
                let source = $crate::backend::roce::Lossy::new(stringify!($scenario));
                super::$scenario(&$crate::Rig::new(source));
            })*
        }

        mod roce_udp {
            $(#[test]
            fn $scenario() {
                super::$scenario(&$crate::Rig::new($crate::backend::roce::Sockets::default()));
            })*
        }

        mod tcp {
            $(#[test]
            $(#[ignore = $not_on_tcp])?
            fn $scenario() {
                super::$scenario(&$crate::Rig::new($crate::backend::tcp::Streams::default()));
            })*
        }

        mod verbs {
            $(#[test]
            #[ignore = "needs two verbs devices: rxe0 and rxe1, or RCLINK_TEST_DEVICES"]
            fn $scenario() {
                super::$scenario(&$crate::Rig::new($crate::backend::Verbs::default()));
            })*
        }
    };
}

/// Makes the tests `loopback_without_rma::NAME` and `shm_without_rma::NAME` of each scenario
/// `fn NAME(&Rig)`, on devices that only send.
#[macro_export]
macro_rules! without_rma {
    ($($scenario:ident),* $(,)?) => {
        mod loopback_without_rma {
            $(#[test]
            fn $scenario() {
                let rig = $crate::Rig::new($crate::backend::Loopback::default());
                super::$scenario(&rig.without_rma());
            })*
        }

        mod shm_without_rma {
            $(#[test]
            fn $scenario() {
                super::$scenario(&$crate::Rig::new($crate::backend::Shm).without_rma());
            })*
        }
    };
}

/// Makes the test `tcp::NAME` of each scenario `fn NAME(&Rig)`, for those that only [`without_rma!`] lists.
#[macro_export]
macro_rules! on_tcp {
    ($($scenario:ident),* $(,)?) => {
        mod tcp {
            $(#[test]
            fn $scenario() {
                super::$scenario(&$crate::Rig::new($crate::backend::tcp::Streams::default()));
            })*
        }
    };
}

/// Runs the programs of the README and the manual as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/async.md")]
#[doc = include_str!("../../docs/bare-metal.md")]
#[doc = include_str!("../../docs/connections.md")]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/protocols.md")]
#[doc = include_str!("../../docs/transport.md")]
struct Manual;
