//! libfabric's binary interface, as of 1.17. Later releases only add to the ends of these structs.
//!
//! The names are those of the headers, against which a test checks every offset and value.

#![allow(non_camel_case_types, reason = "these are the headers' names")]

/// Defines constants, and lists them for the test.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub const VALUES: &[(&str, u64)] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}

/// Defines C structs, and lists their layouts for the test.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy, Debug)]
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)*
            }
        )*

        #[cfg(test)]
        pub const LAYOUTS: &[super::tests::Layout] = &[$(super::tests::Layout {
            name: stringify!($name),
            size: size_of::<$name>(),
            fields: &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),)*],
        },)*];
    };
}

mod constants;
mod tables;
#[cfg(test)]
mod tests;
mod types;

pub use constants::*;
pub use tables::*;
pub use types::*;

/// A version of the API, as `FI_VERSION` packs it.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
