//! The private shims over `log`, `defmt` and `bitflags`, and the macros that define plain types.

/// Logs at a [`LogLevel`](crate::LogLevel) through whichever of `log` and `defmt` is enabled.
/// Arguments implement both `Display` and `defmt::Format`.
macro_rules! log {
    ($level:expr, $format:literal $(, $argument:expr)* $(,)?) => {{
        let level: $crate::LogLevel = $level;
        #[cfg(feature = "log")]
        match level {
            $crate::LogLevel::Off => {}
            $crate::LogLevel::Error => ::log::error!(target: "rclink", $format $(, $argument)*),
            $crate::LogLevel::Warn => ::log::warn!(target: "rclink", $format $(, $argument)*),
            $crate::LogLevel::Info => ::log::info!(target: "rclink", $format $(, $argument)*),
            $crate::LogLevel::Debug => ::log::debug!(target: "rclink", $format $(, $argument)*),
        }
        #[cfg(feature = "defmt")]
        match level {
            $crate::LogLevel::Off => {}
            $crate::LogLevel::Error => ::defmt::error!($format $(, $argument)*),
            $crate::LogLevel::Warn => ::defmt::warn!($format $(, $argument)*),
            $crate::LogLevel::Info => ::defmt::info!($format $(, $argument)*),
            $crate::LogLevel::Debug => ::defmt::debug!($format $(, $argument)*),
        }
        let _ = (level, $(&$argument),*);
    }};
}

/// `bitflags!` with the derives that every flag set here has.
macro_rules! flags {
    ($(#[$meta:meta])* $vis:vis struct $name:ident: $bits:ty { $($body:tt)* }) => {
        ::bitflags::bitflags! {
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            $vis struct $name: $bits { $($body)* }
        }

        #[cfg(feature = "defmt")]
        impl ::defmt::Format for $name {
            fn format(&self, formatter: ::defmt::Formatter<'_>) {
                ::defmt::write!(formatter, "{:#b}", self.bits());
            }
        }
    };
}

/// Defines an integer with a meaning of its own.
macro_rules! name {
    ($(#[$doc:meta])* $name:ident($int:ty) $(& $mask:literal)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[repr(transparent)]
        pub struct $name($int);

        impl $name {
            /// Wraps the integer.
            pub const fn new(value: $int) -> Self {
                Self(value $(& $mask)?)
            }

            /// The integer.
            pub const fn get(self) -> $int {
                self.0
            }
        }
    };
}

/// Defines a struct whose fields each state a default, with a `const fn new` that gives those.
macro_rules! with_defaults {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* pub $field:ident: $type:ty = $default:expr,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $name {
            /// The defaults.
            pub const fn new() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new()
            }
        }
    };
}

/// Defines an error enum whose variants are `Variant => "message"`. A variant prints its message,
/// which may name its field, and its documentation quotes that message.
macro_rules! errors {
    ($(#[$meta:meta])* pub enum $name:ident {$(
        $(#[$doc:meta])*
        $variant:ident $(($value:ident: $type:ty))?
        $({ #[$field_doc:meta] $field:ident: $field_type:ty, })? => $message:literal,
    )*}) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        #[non_exhaustive]
        pub enum $name {$(
            $(#[$doc])*
            #[doc = concat!("\n It prints as \"", $message, "\".")]
            $variant $(($type))? $({ #[$field_doc] $field: $field_type })?,
        )*}

        impl ::core::fmt::Display for $name {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                match self {
                    _ if !$crate::features::HAS_ERROR_TEXT => ::core::fmt::Debug::fmt(self, f),
                    $(Self::$variant $(($value))? $({ $field })? => write!(f, $message),)*
                }
            }
        }
    };
}

/// Defines a struct of public fields, with a `new` by which other crates build it from them.
macro_rules! record {
    ($(#[$meta:meta])* pub struct $name:ident $(<$life:lifetime>)? {
        $($(#[$doc:meta])* pub $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct $name $(<$life>)? {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $(<$life>)? $name $(<$life>)? {
            /// Builds it from its fields.
            pub const fn new($($field: $type),*) -> Self {
                Self { $($field),* }
            }
        }
    };
}
