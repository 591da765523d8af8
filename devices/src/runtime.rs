//! Calls into CUDA's or HIP's library, which only helper processes load.

use std::ffi::c_int;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(transparent)]
    Load(#[from] libloading::Error),
    #[error("{function} returned error {code}")]
    Call { function: &'static str, code: c_int },
}

/// `call!(library, name(value => type, ...))` calls a C function that returns 0 for success. It
/// must stand in an `unsafe` block that vouches for the types.
macro_rules! call {
    ($library:expr, $function:ident($($value:expr => $type:ty),*)) => {{
        let function = stringify!($function);
        match $library.get::<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>(function.as_bytes()) {
            Ok(symbol) => match symbol($($value),*) {
                0 => Ok(()),
                code => Err($crate::runtime::CallError::Call { function, code }),
            },
            Err(error) => Err($crate::runtime::CallError::Load(error)),
        }
    }};
}

pub(crate) use call;
