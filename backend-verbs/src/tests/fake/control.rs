//! The fake's exported functions. Each trusts its pointers, as the real one does.
#![allow(unsafe_op_in_unsafe_fn)]

use core::ffi::c_void;
use core::mem::zeroed;
use core::ptr;
use std::collections::VecDeque;
use std::os::fd::AsRawFd;

use super::{Cq, EventQueue, FakeQp, Model, Nic, data, nic, windows};
use crate::error::Errno;
use crate::sys::*;

pub const FUNCTIONS: Functions = Functions {
    ibv_get_device_list: get_device_list,
    ibv_free_device_list: free_device_list,
    ibv_open_device: iface_on,
    ibv_close_device: destroy,
    ibv_query_device: query_device,
    ibv_query_port: query_port,
    _ibv_query_gid_ex: query_gid,
    ibv_query_pkey: query_pkey,
    ibv_alloc_pd: alloc_pd,
    ibv_dealloc_pd: destroy,
    ibv_reg_mr_iova2: reg_mr,
    ibv_dereg_mr: dereg_mr,
    ibv_create_comp_channel: create_comp_channel,
    ibv_destroy_comp_channel: destroy,
    ibv_create_cq: create_cq,
    ibv_destroy_cq: destroy,
    ibv_create_srq: create_srq,
    ibv_destroy_srq: destroy,
    ibv_create_qp: create_qp,
    ibv_modify_qp: modify_qp,
    ibv_destroy_qp: destroy_qp,
    ibv_get_cq_event: data::get_cq_event,
    ibv_ack_cq_events: data::ack_cq_events,
    ibv_get_async_event: data::get_async_event,
    ibv_ack_async_event: data::ack_async_event,
};

/// A call that returns 0 or an error number.
pub fn status(name: &'static str, call: impl FnOnce(&mut Nic) -> Result<(), i32>) -> i32 {
    nic(|nic| nic.enter(name).and_then(|()| call(nic))).err().unwrap_or(0)
}

/// A call that returns an object, or null with `errno` set.
pub fn object<T>(name: &'static str, call: impl FnOnce(&mut Nic) -> Result<*mut T, i32>) -> *mut T {
    let result = nic(|nic| nic.enter(name).and_then(|()| call(nic)));
    result.inspect_err(|&errno| Errno(errno).raise()).unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn destroy<T>(object: *mut T) -> i32 {
    nic(|nic| nic.destroy(object)).err().unwrap_or(0)
}

#[repr(C)]
struct DeviceList {
    pointers: [*mut ibv_device; 8],
    devices: Vec<ibv_device>,
}

unsafe extern "C" fn get_device_list(len: *mut i32) -> *mut *mut ibv_device {
    object("get_device_list", |nic| {
        let mut list = DeviceList { pointers: [ptr::null_mut(); _], devices: Vec::new() };
        for (index, fake) in nic.devices.iter().enumerate() {
            let mut device =
                ibv_device { transport_type: fake.transport, node_type: index as i32, ..zeroed() };
            device.name.iter_mut().zip(fake.name.bytes()).for_each(|(to, from)| *to = from as _);
            device
                .ibdev_path
                .iter_mut()
                .zip(nic.sysfs.bytes())
                .for_each(|(to, from)| *to = from as _);
            list.devices.push(device);
        }
        list.pointers.iter_mut().zip(&mut list.devices).for_each(|(to, device)| *to = device);
        *len = list.devices.len() as i32;
        nic.create("list", list, &[], 0).map(<*mut _>::cast)
    })
}

unsafe extern "C" fn free_device_list(list: *mut *mut ibv_device) {
    destroy(list);
}

/// The context's `cmd_fd` is the index of its device.
unsafe extern "C" fn iface_on(device: *mut ibv_device) -> *mut ibv_context {
    object("iface_on", |nic| {
        let ops = ibv_context_ops {
            post_send: Some(data::post_send),
            post_srq_recv: Some(data::post_srq_recv),
            post_recv: Some(data::post_recv),
            poll_cq: Some(data::poll_cq),
            req_notify_cq: Some(data::req_notify_cq),
            alloc_mw: Some(windows::alloc_mw),
            dealloc_mw: Some(windows::dealloc_mw),
            ..zeroed()
        };
        let (cmd_fd, async_fd) = ((*device).node_type, nic.async_events.fd.as_raw_fd());
        nic.create(
            "context",
            ibv_context { ops, cmd_fd, async_fd, num_comp_vectors: 64, ..zeroed() },
            &[],
            0,
        )
    })
}

unsafe extern "C" fn query_device(context: *mut ibv_context, out: *mut ibv_device_attr) -> i32 {
    status("query_device", |nic| {
        let device = &nic.devices[(*context).cmd_fd as usize];
        *out = ibv_device_attr { phys_port_cnt: device.active_ports.len() as u8, ..nic.limits };
        device.model.adjust(&mut *out);
        Ok(())
    })
}

unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    port: u8,
    out: *mut ibv_port_attr,
) -> i32 {
    status("query_port", |nic| {
        let device = &nic.devices[(*context).cmd_fd as usize];
        let active = device.active_ports[usize::from(port) - 1];
        let (active_speed, active_width) =
            device.speed.unwrap_or((nic.port.active_speed, nic.port.active_width));
        let state = if active { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN };
        *out = ibv_port_attr {
            state,
            active_speed,
            active_width,
            pkey_tbl_len: nic.pkeys.len() as u16,
            ..nic.port
        };
        Ok(())
    })
}

unsafe extern "C" fn query_gid(
    _: *mut ibv_context,
    _: u32,
    index: u32,
    out: *mut ibv_gid_entry,
    _: u32,
    _: usize,
) -> i32 {
    let Some((ip, gid_type)) = nic(|nic| nic.gids.get(&index).copied()) else {
        return libc::ENODATA;
    };
    status("query_gid", |_| {
        *out = ibv_gid_entry { gid: ibv_gid { raw: ip.octets() }, gid_type, ..zeroed() };
        Ok(())
    })
}

unsafe extern "C" fn query_pkey(_: *mut ibv_context, _: u8, index: i32, out: *mut u16) -> i32 {
    status("query_pkey", |nic| {
        *out = nic.pkeys[index as usize].to_be();
        Ok(())
    })
}

unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    object("alloc_pd", |nic| nic.create("pd", zeroed(), &[context.addr()], 0))
}

unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    start: *mut c_void,
    len: usize,
    iova: u64,
    rights: u32,
) -> *mut ibv_mr {
    object("reg_mr", |nic| {
        nic.require(
            (iova ^ start.addr() as u64).is_multiple_of(4096),
            "an IOVA at another place in its page",
        )?;
        let is_written = rights & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) != 0;
        nic.require(!is_written || rights & IBV_ACCESS_LOCAL_WRITE != 0, "no right to write")?;
        nic.require((1..=nic.limits.max_mr_size).contains(&(len as u64)), "a region's size")?;
        nic.last_number += 2;
        let rkey = nic.free_keys.pop().unwrap_or(nic.last_number);
        let lkey = rkey - 1;
        let region = nic.create("mr", ibv_mr { lkey, rkey, ..zeroed() }, &[pd.addr()], len)?;
        nic.rights.insert(rkey, rights);
        nic.ranges.insert(rkey, (iova..iova + len as u64, start.addr() as u64));
        Ok(region)
    })
}

unsafe extern "C" fn dereg_mr(region: *mut ibv_mr) -> i32 {
    status("dereg_mr", |nic| {
        nic.require_live(region)?;
        nic.require(!nic.has_window_on((*region).rkey), "deregistering under a window")?;
        nic.free_keys.extend((nic.model == Model::Mlx5).then_some((*region).rkey));
        nic.rights.remove(&(*region).rkey);
        nic.ranges.remove(&(*region).rkey);
        nic.destroy(region)
    })
}

unsafe extern "C" fn create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    object("create_comp_channel", |nic| {
        nic.channel = EventQueue::default();
        let channel = ibv_comp_channel { fd: nic.channel.fd.as_raw_fd(), ..zeroed() };
        nic.create("channel", channel, &[context.addr()], 0)
    })
}

unsafe extern "C" fn create_cq(
    context: *mut ibv_context,
    depth: i32,
    _: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: i32,
) -> *mut ibv_cq {
    object("create_cq", |nic| {
        nic.require((0..(*context).num_comp_vectors).contains(&vector), "a completion vector")?;
        nic.vectors.push(vector);
        nic.require((1..=nic.limits.max_cqe).contains(&depth), "a completion queue's size")?;
        let cq =
            nic.create("cq", zeroed(), &[context.addr(), channel.addr()], depth as usize * 64)?;
        nic.cqs.insert(cq, Cq { depth: depth as usize, ..Cq::default() });
        Ok(cq)
    })
}

unsafe extern "C" fn create_srq(pd: *mut ibv_pd, request: *mut ibv_srq_init_attr) -> *mut ibv_srq {
    object("create_srq", |nic| {
        nic.srq_depth = (*request).attr.max_wr as usize;
        if nic.srq_depth > nic.limits.max_srq_wr as usize {
            return Err(libc::EINVAL);
        }
        nic.create("srq", zeroed(), &[pd.addr()], nic.srq_depth * 64)
    })
}

unsafe extern "C" fn create_qp(pd: *mut ibv_pd, request: *mut ibv_qp_init_attr) -> *mut ibv_qp {
    object("create_qp", |nic| {
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, .. } = *request;
        let cap = nic.grant(cap)?;
        nic.last_number += 1;
        let qp = ibv_qp { qp_context, qp_num: nic.last_number, ..zeroed() };
        let parents = [pd.addr(), send_cq.addr(), recv_cq.addr(), srq.addr()];
        let parents = &parents[..parents.len() - usize::from(srq.is_null())];
        let pointer = nic.create("qp", qp, parents, nic.model.locked_by_qp(cap))?;
        nic.qps.insert(
            nic.last_number,
            FakeQp {
                pointer,
                cap,
                state: IBV_QPS_RESET,
                attributes: zeroed(),
                unpolled: VecDeque::new(),
                waiting: VecDeque::new(),
                half_filled: None,
                receives: srq.is_null().then(VecDeque::new),
            },
        );
        nic.send_cq = send_cq;
        nic.receive_cq = recv_cq;
        (*request).cap = cap;
        Ok(pointer)
    })
}

unsafe extern "C" fn modify_qp(qp: *mut ibv_qp, attributes: *mut ibv_qp_attr, mask: i32) -> i32 {
    status("modify_qp", |nic| {
        nic.require_live(qp)?;
        let (from, to) = (nic.qps[&(*qp).qp_num].state, (*attributes).qp_state);
        nic.check_transition(from, &*attributes, mask.cast_unsigned())?;
        if to == IBV_QPS_ERR {
            nic.enter_error_state((*qp).qp_num);
        }
        let fake = nic.qps.get_mut(&(*qp).qp_num).unwrap();
        fake.state = to;
        if to == IBV_QPS_RTS {
            fake.attributes = *attributes;
        }
        Ok(())
    })
}

/// Like mlx5's and bnxt_re's, it discards the QP's completions, receive buffers and all. The
/// kernel discards its unread events.
unsafe extern "C" fn destroy_qp(qp: *mut ibv_qp) -> i32 {
    status("destroy_qp", |nic| {
        nic.require_live(qp)?;
        let number = (*qp).qp_num;
        nic.require(!nic.has_window_on(number), "destroying a QP under a window")?;
        nic.qps.remove(&number);
        if !nic.keeps_completions {
            nic.cqs.values_mut().for_each(|cq| cq.entries.retain(|entry| entry.qp_num != number));
        }
        nic.async_events.discard(|event| event.element.qp == qp);
        nic.destroy(qp)
    })
}
