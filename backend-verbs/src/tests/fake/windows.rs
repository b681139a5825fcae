//! Memory windows of type 2B.
#![allow(unsafe_op_in_unsafe_fn)]

use core::mem::zeroed;
use core::ops::Range;

use super::control::{object, status};
use super::{Model, Nic};
use crate::sys::*;

/// Windows' keys lie above those of regions.
const FIRST_INDEX: u32 = 1 << 16;

pub struct FakeWindow {
    /// The key of its latest bind that was posted.
    posted_key: u32,
    bound: Option<Bound>,
}

struct Bound {
    key: u32,
    qp: u32,
    region: u32,
    addresses: Range<u64>,
    rights: u32,
}

pub unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, kind: ibv_mw_type) -> *mut ibv_mw {
    object("alloc_mw", |nic| {
        nic.require(kind == IBV_MW_TYPE_2, "a window that no work request can bind")?;
        nic.last_number += 1;
        let rkey = (FIRST_INDEX + nic.last_number) << 8;
        nic.windows.insert(rkey >> 8, FakeWindow { posted_key: rkey, bound: None });
        nic.create("mw", ibv_mw { rkey, ..zeroed() }, &[pd.addr()], 0)
    })
}

pub unsafe extern "C" fn dealloc_mw(window: *mut ibv_mw) -> i32 {
    status("dealloc_mw", |nic| {
        nic.require_live(window)?;
        nic.windows.remove(&((*window).rkey >> 8));
        nic.destroy(window)
    })
}

impl Nic {
    pub fn bound_windows(&self) -> usize {
        self.windows.values().filter(|window| window.bound.is_some()).count()
    }

    /// Whether a bound window stands on this region, or belongs to this QP.
    pub(super) fn has_window_on(&self, region_or_qp: u32) -> bool {
        let mut bound = self.windows.values().filter_map(|window| window.bound.as_ref());
        bound.any(|bound| [bound.region, bound.qp].contains(&region_or_qp))
    }

    /// Whether a window lets `qp` reach these bytes with `right`.
    pub(super) fn window_allows(&self, qp: u32, key: u32, bytes: Range<u64>, right: u32) -> bool {
        self.windows.get(&(key >> 8)).and_then(|window| window.bound.as_ref()).is_some_and(
            |bound| {
                let is_within =
                    bound.addresses.start <= bytes.start && bytes.end <= bound.addresses.end;
                (bound.key, bound.qp) == (key, qp) && is_within && bound.rights & right != 0
            },
        )
    }

    pub(super) unsafe fn check_bind(&mut self, request: &ibv_send_wr) -> Result<(), i32> {
        self.require(self.model != Model::BnxtRe, "a bind that the provider does not know")?;
        let bind = request.__bindgen_anon_2.bind_mw;
        let ibv_mw_bind_info { mr, addr, length, mw_access_flags } = bind.bind_info;
        self.require_live(bind.mw)?;
        self.require_live(mr)?;
        let is_written = mw_access_flags & IBV_ACCESS_REMOTE_WRITE != 0;
        let rights = IBV_ACCESS_MW_BIND | if is_written { IBV_ACCESS_LOCAL_WRITE } else { 0 };
        self.require(
            self.allows((*mr).rkey, addr, length as usize, rights),
            "a bind beyond its region",
        )?;
        let window = self.windows.get_mut(&((*bind.mw).rkey >> 8)).unwrap();
        let before = core::mem::replace(&mut window.posted_key, bind.rkey);
        self.require(before == (*bind.mw).rkey, "a window whose key was not stored")?;
        self.require(bind.rkey >> 8 == before >> 8 && bind.rkey != before, "a bind with no new key")
    }

    /// Carries out a bind or an invalidation.
    pub(super) unsafe fn change_window(&mut self, qp: u32, request: &ibv_send_wr) -> ibv_wc_status {
        if request.opcode == IBV_WR_LOCAL_INV {
            let key = request.__bindgen_anon_1.invalidate_rkey;
            let window = self.windows.get_mut(&(key >> 8));
            let ended = window.and_then(|window| {
                window.bound.take_if(|bound| (bound.key, bound.qp) == (key, qp))
            });
            return if ended.is_some() { IBV_WC_SUCCESS } else { IBV_WC_MW_BIND_ERR };
        }
        let bind = request.__bindgen_anon_2.bind_mw;
        let ibv_mw_bind_info { mr, addr, length, mw_access_flags: rights } = bind.bind_info;
        let Some(place @ None) =
            self.windows.get_mut(&(bind.rkey >> 8)).map(|window| &mut window.bound)
        else {
            return IBV_WC_MW_BIND_ERR;
        };
        *place = Some(Bound {
            key: bind.rkey,
            qp,
            region: (*mr).rkey,
            addresses: addr..addr + length,
            rights,
        });
        IBV_WC_SUCCESS
    }
}
