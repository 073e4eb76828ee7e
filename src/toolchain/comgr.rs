//! The binding to COMGR. The differences between its versions end here.

use crate::codec::as_path;
use crate::error::{ErrorKind, Result};
use crate::model::{Installation, Target};
use bstr::BString;
use libloading::Library;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;

type Handle = u64;
type Status = c_int;

macro_rules! function_table {
    (required { $($name:ident($($argument:ty),*);)* } optional { $($extra:ident($($extra_argument:ty),*);)* }) => {
        #[derive(Clone, Copy)]
        struct Functions {
            $($name: unsafe extern "C" fn($($argument),*) -> Status,)*
            $($extra: Option<unsafe extern "C" fn($($extra_argument),*) -> Status>,)*
        }

        impl Functions {
            fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is that of COMGR's header, in versions 2 and 3.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(concat!("amd_comgr_", stringify!($name)))?,)*
                        $($extra: library.get(concat!("amd_comgr_", stringify!($extra))).ok().map(|f| *f),)*
                    })
                }
            }
        }
    };
}

function_table! {
    required {
        get_version(*mut usize, *mut usize);
        get_isa_count(*mut usize);
        get_isa_name(usize, *mut *const c_char);
        create_data(DataKind, *mut Handle);
        release_data(Handle);
        set_data(Handle, usize, *const u8);
        set_data_name(Handle, *const c_char);
        get_data(Handle, *mut usize, *mut u8);
        create_data_set(*mut Handle);
        destroy_data_set(Handle);
        data_set_add(Handle, Handle);
        action_data_get_data(Handle, DataKind, usize, *mut Handle);
        create_action_info(*mut Handle);
        destroy_action_info(Handle);
        action_info_set_isa_name(Handle, *const c_char);
        action_info_set_language(Handle, c_int);
        action_info_set_option_list(Handle, *const *const c_char, usize);
        action_info_set_logging(Handle, bool);
        do_action(c_int, Handle, Handle, Handle);
    }
    optional {
        get_isa_metadata(*const c_char, *mut Handle);
        metadata_lookup(Handle, *const c_char, *mut Handle);
        destroy_metadata(Handle);
        action_info_set_device_lib_linking(Handle, bool);
        action_info_set_bundle_entry_ids(Handle, *const *const c_char, usize);
        action_info_set_vfs(Handle, bool);
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub enum DataKind {
    Source = 1,
    Log = 5,
    Bitcode = 6,
    Relocatable = 7,
    Executable = 8,
    BitcodeBundle = 0x12,
    Spirv = 0x15,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    SourceToRelocatable,
    SourceToBitcode,
    SourceToSpirv,
    SpirvToBitcode,
    /// It takes the entry for the target out of a bundle.
    Unbundle,
    LinkBitcode,
    BitcodeToRelocatable,
    /// It links the device libraries in first.
    BareBitcodeToRelocatable,
    LinkExecutable,
}

pub struct Data<'a> {
    pub kind: DataKind,
    pub name: &'a str,
    pub bytes: &'a [u8],
}

/// What an action gave. It has no product if it failed.
#[derive(Default)]
pub struct ActionOutput {
    pub product: Option<Vec<u8>>,
    pub log: BString,
}

#[derive(Clone, Copy)]
pub struct Comgr {
    functions: Functions,
    version: (usize, usize),
    /// Unknown if LLVM is linked in statically.
    pub llvm_version: Option<u32>,
    /// Whether a generic target may do without COMGR's own file system in memory. A COMGR newer
    /// than those tested would then put clang's resource files into ROCm's own folder.
    may_write_files: bool,
}

/// A handle, with the function that releases it.
struct Owned(Handle, unsafe extern "C" fn(Handle) -> Status);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the handle is live and ours alone, and its library is never unloaded.
        unsafe { (self.1)(self.0) };
    }
}

fn owned(
    release: unsafe extern "C" fn(Handle) -> Status,
    create: impl FnOnce(*mut Handle) -> Status,
) -> Option<Owned> {
    let mut handle = 0;
    (create(&mut handle) == 0).then(|| Owned(handle, release))
}

fn succeeded(status: Status) -> Option<()> {
    (status == 0).then_some(())
}

fn llvm_version(comgr: &Library) -> Option<u32> {
    type GetVersion = unsafe extern "C" fn(*mut u32, *mut u32, *mut u32);
    let (mut major, mut minor, mut patch) = (0, 0, 0);
    // SAFETY: that is its type in LLVM's C interface, and the pointers are to our values.
    unsafe { comgr.get::<GetVersion>("LLVMGetVersion").ok()?(&mut major, &mut minor, &mut patch) };
    Some(major)
}

impl Comgr {
    /// Loads it for the rest of the process's life, as LLVM cannot be unloaded.
    pub fn load(rocm: &Installation) -> Result<Self> {
        let path = as_path(&rocm.comgr);
        let unusable = |cause: String| {
            ErrorKind::Unavailable.because(format!("cannot use {}: {cause}", path.display()))
        };
        let explain = |error: libloading::Error| {
            unusable(std::error::Error::source(&error).unwrap_or(&error).to_string())
        };
        // SAFETY: COMGR's initialisers only set up its own state.
        let library = std::mem::ManuallyDrop::new(unsafe { Library::new(path) }.map_err(explain)?);
        let functions = Functions::find(&library).map_err(explain)?;
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to our values.
        unsafe { (functions.get_version)(&mut major, &mut minor) };
        if !matches!((major, minor), (2, 7..) | (3, _)) {
            return Err(unusable(format!("it is COMGR {major}.{minor}; install ROCm 6.1 to 10")));
        }
        Ok(Self {
            functions,
            version: (major, minor),
            llvm_version: llvm_version(&library),
            may_write_files: rocm.hip_version.is_tested(),
        })
    }

    /// An address inside the library.
    pub fn address(&self) -> usize {
        self.functions.do_action as usize
    }

    pub fn has(&self, action: Action) -> bool {
        match action {
            Action::SourceToSpirv => self.version >= (3, 2),
            Action::SpirvToBitcode | Action::BareBitcodeToRelocatable => {
                self.version >= (3, 0)
                    && self.functions.action_info_set_device_lib_linking.is_some()
            }
            _ => true,
        }
    }

    pub fn run(
        &self,
        action: Action,
        target: &Target,
        options: &[BString],
        inputs: &[Data],
    ) -> ActionOutput {
        let refused =
            || ActionOutput { product: None, log: "error: COMGR refused the request\n".into() };
        self.try_run(action, target, options, inputs).unwrap_or_else(refused)
    }

    fn try_run(
        &self,
        action: Action,
        target: &Target,
        options: &[BString],
        inputs: &[Data],
    ) -> Option<ActionOutput> {
        if !self.has(action) {
            return None;
        }
        // COMGR 3 renumbered the actions and the languages. -1 is for those that COMGR 2 lacks.
        let ([in_version_2, in_version_3], is_hip, product) = match action {
            Action::SourceToRelocatable => ([0x10, 0xD], true, DataKind::Relocatable),
            Action::SourceToBitcode => ([0xF, 0xC], true, DataKind::Bitcode),
            Action::Unbundle => ([0x12, 0xF], false, DataKind::Bitcode),
            Action::LinkBitcode => ([4, 3], true, DataKind::Bitcode),
            Action::SourceToSpirv => ([-1, 0x14], true, DataKind::Spirv),
            Action::SpirvToBitcode => ([-1, 0x13], false, DataKind::Bitcode),
            Action::BitcodeToRelocatable | Action::BareBitcodeToRelocatable => {
                ([6, 4], false, DataKind::Relocatable)
            }
            Action::LinkExecutable => ([9, 7], false, DataKind::Executable),
        };
        let (number, hip) = if self.version.0 == 2 { (in_version_2, 4) } else { (in_version_3, 3) };
        let isa = CString::new(target.isa_name()).ok()?;
        let options = options.iter().map(|option| CString::new(&option[..]).ok());
        let options: Vec<_> = options.collect::<Option<_>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let f = &self.functions;
        // SAFETY: each handle is live and of the kind that the function takes. COMGR copies the
        // strings and bytes, which live through each call and have the sizes given.
        unsafe {
            let info = owned(f.destroy_action_info, |info| (f.create_action_info)(info))?;
            if !target.is_spirv() {
                succeeded((f.action_info_set_isa_name)(info.0, isa.as_ptr()))?;
            }
            if action == Action::BareBitcodeToRelocatable {
                succeeded(f.action_info_set_device_lib_linking?(info.0, true))?;
            }
            if action == Action::Unbundle {
                let id = CString::new(format!("hip-{}", target.isa_name())).ok()?;
                succeeded(f.action_info_set_bundle_entry_ids?(info.0, &id.as_ptr(), 1))?;
            }
            // The device libraries must pass through our temporary folder, which mends their names.
            if let Some(set_vfs) =
                f.action_info_set_vfs.filter(|_| target.is_generic() && self.may_write_files)
            {
                succeeded(set_vfs(info.0, false))?;
            }
            succeeded((f.action_info_set_language)(info.0, if is_hip { hip } else { 0 }))?;
            succeeded((f.action_info_set_option_list)(info.0, pointers.as_ptr(), pointers.len()))?;
            succeeded((f.action_info_set_logging)(info.0, true))?;
            let given = owned(f.destroy_data_set, |set| (f.create_data_set)(set))?;
            let made = owned(f.destroy_data_set, |set| (f.create_data_set)(set))?;
            for input in inputs {
                let name = CString::new(input.name).ok()?;
                let data = owned(f.release_data, |data| (f.create_data)(input.kind, data))?;
                succeeded((f.set_data)(data.0, input.bytes.len(), input.bytes.as_ptr()))?;
                succeeded((f.set_data_name)(data.0, name.as_ptr()))?;
                succeeded((f.data_set_add)(given.0, data.0))?;
            }
            let status = (f.do_action)(number, info.0, given.0, made.0);
            Some(ActionOutput {
                product: succeeded(status).and_then(|()| self.first_of(&made, product)),
                log: self.first_of(&made, DataKind::Log).unwrap_or_default().into(),
            })
        }
    }

    fn first_of(&self, set: &Owned, kind: DataKind) -> Option<Vec<u8>> {
        let f = &self.functions;
        let mut size = 0;
        // SAFETY: `set` is a live data set, and the buffer has the size that COMGR asked for.
        unsafe {
            let data =
                owned(f.release_data, |data| (f.action_data_get_data)(set.0, kind, 0, data))?;
            succeeded((f.get_data)(data.0, &mut size, null_mut()))?;
            let mut bytes = vec![0; size];
            succeeded((f.get_data)(data.0, &mut size, bytes.as_mut_ptr())).map(|()| bytes)
        }
    }

    /// COMGR's names for the processors that it knows.
    fn isa_names(&self) -> impl Iterator<Item = &'static CStr> {
        let mut count = 0;
        // SAFETY: the pointer is to our value.
        unsafe { (self.functions.get_isa_count)(&mut count) };
        (0..count).filter_map(|index| {
            let mut name = std::ptr::null();
            // SAFETY: on success, `name` points to a static C string.
            unsafe {
                succeeded((self.functions.get_isa_name)(index, &mut name))?;
                Some(CStr::from_ptr(name))
            }
        })
    }

    /// Each processor, with all of its optional features switched on.
    pub fn targets(&self) -> Vec<Target> {
        let with_features = |isa: &CStr| {
            let features = [c"sramecc", c"xnack"].into_iter();
            let features = features.filter(|feature| self.find_feature(isa, feature).is_some());
            let suffix: String =
                features.map(|name| format!(":{}+", name.to_string_lossy())).collect();
            Target::from_isa_name(&format!("{}{suffix}", isa.to_string_lossy()))
        };
        self.isa_names().filter_map(with_features).collect()
    }

    fn find_feature(&self, isa: &CStr, feature: &CStr) -> Option<()> {
        let f = &self.functions;
        let describe = f.get_isa_metadata?;
        let look_up = f.metadata_lookup?;
        let release = f.destroy_metadata?;
        // SAFETY: each handle is a live metadata node, and the names are C strings.
        unsafe {
            let root = owned(release, |node| describe(isa.as_ptr(), node))?;
            let features = owned(release, |node| look_up(root.0, c"Features".as_ptr(), node))?;
            owned(release, |node| look_up(features.0, feature.as_ptr(), node)).map(drop)
        }
    }
}
