//! The GPU that the calling thread uses, according to the HIP runtime.

use super::runtime;
use crate::model::{Installation, Target};
use std::ffi::{CStr, c_int};

/// `hipDeviceProp_t` in its layout of ROCm 6.0, which later releases keep.
#[repr(C, align(8))]
struct Properties([u8; 1472]);
/// Of its field `gcnArchName`.
const TARGET_OFFSET: usize = 1160;

/// The current device's target, or why there is none.
pub fn current(rocm: &Installation) -> Result<Target, String> {
    let runtime = runtime::for_installation(rocm).ok_or("the HIP runtime is not installed")?;

    let mut device = 0;
    let mut properties = Properties([0; _]);
    // SAFETY: these are the functions' types in HIP's header, and the pointers are to our values.
    let status = unsafe {
        let get_device = runtime.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("hipGetDevice");
        let get_properties = runtime.get::<unsafe extern "C" fn(*mut Properties, c_int) -> c_int>(
            "hipGetDevicePropertiesR0600",
        );
        let (Ok(get_device), Ok(get_properties)) = (get_device, get_properties) else {
            return Err("the HIP runtime is too old".into());
        };
        match get_device(&mut device) {
            0 => get_properties(&mut properties, device),
            error => error,
        }
    };
    if status != 0 {
        return Err(format!("the HIP runtime found no GPU (error {status})"));
    }
    let name = CStr::from_bytes_until_nul(&properties.0[TARGET_OFFSET..]).unwrap_or_default();
    name.to_string_lossy().parse().map_err(|error| format!("the GPU's name {error}"))
}
