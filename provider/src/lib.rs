//! A libfabric provider, through which MPI and C programs run on rclink. docs/mpi.md is its manual.
//!
//! An endpoint is a worker that listens by name. The worker matches, queues, connects and chooses the
//! devices, and this crate translates.
//!
//! | Module | Job |
//! |---|---|
//! | `abi` | libfabric's types |
//! | `info`, `address`, `settings` | what the provider offers, where it listens, and how it is set up |
//! | `calls` | the functions that C calls, which check their pointers and open the objects |
//! | `domain` | the state of all the objects of a domain, under one lock |
//! | `vector`, `queue`, `region` | address vectors, completion queues and counters, and registered memory |
//! | `endpoint` | the operations |

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod abi;
mod address;
mod calls;
mod domain;
mod endpoint;
mod errno;
mod info;
mod logging;
mod queue;
mod region;
mod settings;
mod vector;

use std::cell::UnsafeCell;

use abi::fi_provider;

/// libfabric writes its own state into the struct's `context`.
struct Provider(UnsafeCell<fi_provider>);

// SAFETY: only libfabric touches it, under its own lock.
unsafe impl Sync for Provider {}

static PROVIDER: Provider = Provider(UnsafeCell::new(fi_provider {
    version: info::PROVIDER_VERSION,
    // libfabric skips a provider whose version is below that which the program asks for.
    fi_version: abi::version(255, 0),
    context: [0; 4],
    name: c"rclink".as_ptr(),
    getinfo: calls::info::getinfo,
    fabric: calls::fabric::open,
    cleanup: None,
}));

/// What libfabric calls when it loads the library.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    logging::start();
    PROVIDER.0.get()
}
