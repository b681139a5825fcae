//! The fake's posts, polls and events. Work completes only when a test says so.
#![allow(unsafe_op_in_unsafe_fn)]

use core::ffi::c_void;
use core::{ptr, slice};
use std::collections::VecDeque;

use super::control::status;
use super::{Cq, Nic, nic};
use crate::error::Errno;
use crate::sys::*;

/// A request that `post_send` took.
#[derive(Clone)]
pub struct Posted {
    pub qp: u32,
    pub request: ibv_send_wr,
    pub sges: Vec<ibv_sge>,
    /// What its SGEs held.
    pub bytes: Vec<u8>,
}

/// A completion. If it is an error, every field that the manual leaves undefined is garbage.
fn completion(
    qp_num: u32,
    wr_id: u64,
    status: ibv_wc_status,
    opcode: ibv_wc_opcode,
    byte_len: u32,
) -> ibv_wc {
    // SAFETY: it holds only integers.
    let garbage: ibv_wc = unsafe { core::mem::transmute([0xa5u8; size_of::<ibv_wc>()]) };
    let rest = if status == IBV_WC_SUCCESS {
        ibv_wc { opcode, byte_len, ..Default::default() }
    } else {
        garbage
    };
    ibv_wc { wr_id, status, qp_num, ..rest }
}

impl Nic {
    pub fn complete_send(&mut self, qp: u32, id: u64, status: ibv_wc_status) {
        self.complete(self.send_cq, completion(qp, id, status, IBV_WC_SEND, 0), false);
    }

    /// The queue that a QP takes its buffers from.
    pub fn receives_of(&mut self, qp: u32) -> &mut VecDeque<(u64, ibv_sge)> {
        self.qps.get_mut(&qp).and_then(|qp| qp.receives.as_mut()).unwrap_or(&mut self.receives)
    }

    /// Puts a message in the next receive buffer.
    pub fn deliver(&mut self, qp: u32, bytes: &[u8], solicited: bool) {
        let (id, sge) = self.receives_of(qp).pop_front().unwrap();
        assert!(bytes.len() <= sge.length as usize);
        let buffer = ptr::with_exposed_provenance_mut::<u8>(sge.addr as usize);
        // SAFETY: the buffer was posted, and is long enough.
        unsafe { buffer.copy_from(bytes.as_ptr(), bytes.len()) };
        let entry = completion(qp, id, IBV_WC_SUCCESS, IBV_WC_RECV, bytes.len() as u32);
        self.complete(self.receive_cq, entry, solicited);
    }

    /// Uses up the next receive buffer, and reports whatever the test likes.
    pub fn complete_receive(
        &mut self,
        qp: u32,
        status: ibv_wc_status,
        opcode: ibv_wc_opcode,
        len: u32,
    ) {
        let (id, _) = self.receives_of(qp).pop_front().unwrap();
        self.complete(self.receive_cq, completion(qp, id, status, opcode, len), false);
    }

    fn complete(&mut self, cq: *mut ibv_cq, entry: ibv_wc, solicited: bool) {
        let queue = self.cqs.get_mut(&cq).unwrap();
        queue.entries.push_back(entry);
        let urgent = solicited || entry.status != IBV_WC_SUCCESS;
        if queue.armed.take_if(|solicited_only| urgent || !*solicited_only).is_some() {
            self.channel.push(cq);
        }
        self.check_room(cq);
    }

    pub(super) fn check_room(&mut self, cq: *mut ibv_cq) {
        let Cq { entries, hidden, depth, .. } = &self.cqs[&cq];
        if self.require(entries.len() + hidden <= *depth, "a completion queue overran").is_err() {
            self.raise(IBV_EVENT_CQ_ERR, None);
        }
    }

    fn take_room(&mut self) -> Result<(), i32> {
        self.room = self.room.checked_sub(1).ok_or(libc::ENOMEM)?;
        Ok(())
    }
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> i32 {
    *refused = first;
    status("post_send", |nic| {
        nic.require_live(qp)?;
        let (qp, mut next) = ((*qp).qp_num, first);
        let (cap, state) = (nic.qps[&qp].cap, nic.qps[&qp].state);
        nic.require(state >= IBV_QPS_RTS, "a post before the QP is connected")?;
        nic.doorbells.push(Vec::new());
        while let Some(&request) = next.as_ref() {
            *refused = next;
            nic.take_room()?;
            let sges = match request.num_sge {
                0 => &[][..],
                count => slice::from_raw_parts(request.sg_list, count as usize),
            };
            nic.check_send(cap, &request, sges)?;
            let has_room = nic.qps[&qp].unpolled.len() < cap.max_send_wr as usize;
            nic.require(has_room, "a send queue overran").map_err(|_| libc::ENOMEM)?;
            let is_inline = request.send_flags & IBV_SEND_INLINE != 0;
            let in_process = |sge: &ibv_sge| match is_inline {
                true => *sge,
                false => ibv_sge { addr: nic.translate(sge.lkey + 1, sge.addr), ..*sge },
            };
            let sges = Vec::from_iter(sges.iter().map(in_process));
            let contents = |sge: &ibv_sge| {
                slice::from_raw_parts(
                    ptr::with_exposed_provenance::<u8>(sge.addr as usize),
                    sge.length as usize,
                )
            };
            let bytes: Vec<u8> = sges.iter().flat_map(contents).copied().collect();
            let posted = Posted { qp, request, sges, bytes };
            let fake = nic.qps.get_mut(&qp).unwrap();
            fake.unpolled.push_back(request.wr_id);
            fake.waiting.push_back(posted.clone());
            nic.doorbells.last_mut().unwrap().push(posted);
            next = request.next;
        }
        *refused = ptr::null_mut();
        nic.enter("doorbell")
    })
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> i32 {
    *refused = first;
    status("post_srq_recv", |nic| {
        nic.require_live(srq)?;
        while let Some(request) = (*refused).as_ref() {
            nic.take_room()?;
            nic.check_sge(&*request.sg_list, IBV_ACCESS_LOCAL_WRITE)?;
            // The queues of two open devices share one list.
            let queues = nic.objects.values().filter(|object| object.kind == "srq").count();
            let has_room = nic.receives.len() < queues * nic.srq_depth;
            nic.require(has_room, "the receive queue overran").map_err(|_| libc::ENOMEM)?;
            nic.receives.push_back((request.wr_id, *request.sg_list));
            *refused = request.next;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> i32 {
    *refused = first;
    status("post_recv", |nic| {
        nic.require_live(qp)?;
        let qp = (*qp).qp_num;
        let (cap, state) = (nic.qps[&qp].cap, nic.qps[&qp].state);
        nic.require(nic.qps[&qp].receives.is_some(), "a receive on a QP that has an SRQ")?;
        nic.require(state != IBV_QPS_RESET, "a receive on a QP in reset")?;
        while let Some(request) = (*refused).as_ref() {
            let sge = *request.sg_list;
            nic.require(request.num_sge as u32 <= cap.max_recv_sge, "too many spans")?;
            nic.check_sge(&sge, IBV_ACCESS_LOCAL_WRITE)?;
            let mut held =
                nic.qps.values().flat_map(|qp| qp.receives.iter().flatten().chain(&qp.half_filled));
            let is_free = held.all(|(_, other)| other.addr != sge.addr);
            nic.require(is_free, "a buffer that is posted twice")?;
            let has_room = nic.receives_of(qp).len() < cap.max_recv_wr as usize;
            nic.require(has_room, "a receive queue overran").map_err(|_| libc::ENOMEM)?;
            nic.receives_of(qp).push_back((request.wr_id, sge));
            *refused = request.next;
        }
        Ok(())
    })
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, room: i32, out: *mut ibv_wc) -> i32 {
    let mut count = 0;
    let errno = status("poll_cq", |nic| {
        nic.require_live(cq)?;
        let Cq { entries, hidden, .. } = nic.cqs.get_mut(&cq).unwrap();
        *hidden = 0;
        while count < room
            && let Some(entry) = entries.pop_front()
        {
            *out.add(count as usize) = entry;
            count += 1;
            if let Some(qp) = nic.qps.get_mut(&entry.qp_num).filter(|_| cq == nic.send_cq)
                && let Some(last) = qp.unpolled.iter().position(|&id| id == entry.wr_id)
            {
                qp.unpolled.drain(..=last);
            }
        }
        Ok(())
    });
    if errno == 0 { count } else { -errno }
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: i32) -> i32 {
    status("req_notify_cq", |nic| {
        nic.require_live(cq)?;
        *nic.cqs.get_mut(&cq).unwrap().armed.get_or_insert(true) &= solicited_only != 0;
        Ok(())
    })
}

/// A call that returns 0, or -1 with `errno` set.
fn read(name: &'static str, call: impl FnOnce(&mut Nic) -> Result<(), i32>) -> i32 {
    let errno = status(name, call);
    Errno(errno).raise();
    -errno.signum()
}

pub unsafe extern "C" fn get_cq_event(
    _: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    _: *mut *mut c_void,
) -> i32 {
    read("get_cq_event", |nic| nic.channel.pop(&mut nic.misuses).map(|event| *cq = event))
}

pub unsafe extern "C" fn ack_cq_events(_: *mut ibv_cq, count: u32) {
    nic(|nic| nic.channel.unacknowledged -= count);
}

pub unsafe extern "C" fn get_async_event(_: *mut ibv_context, out: *mut ibv_async_event) -> i32 {
    read("get_async_event", |nic| nic.async_events.pop(&mut nic.misuses).map(|event| *out = event))
}

pub unsafe extern "C" fn ack_async_event(_: *mut ibv_async_event) {
    nic(|nic| nic.async_events.unacknowledged -= 1);
}
