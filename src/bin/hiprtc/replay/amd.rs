//! AMD's own library, through its C interface. Only a process of `--compare` loads it.

use crate::Result;
use bstr::BString;
use hiprtc::internal::{as_path, context};
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

type Handle = *mut c_void;
type Text = *const c_char;

/// Where the library of the ROCm in use lies, and the `LD_LIBRARY_PATH` that leads it to its COMGR.
pub fn locate() -> Result<(PathBuf, BString)> {
    let rocm = context::current()?.rocm;
    let name = format!("libhiprtc.so.{}", rocm.hip_version.major);
    let library = as_path(&rocm.header_library).with_file_name(name);
    // Only AMD's library has the built-in header in it.
    if !library.is_file() || !has_builtin_header(&library)? {
        return Err(format!("AMD's library is not at {}; install it", library.display()).into());
    }
    let folders = [as_path(&rocm.comgr), &library].into_iter().filter_map(Path::parent);
    let folders = folders.map(|folder| folder.as_os_str().as_encoded_bytes());
    let inherited = Some(&rocm.library_path[..]).filter(|path| !path.is_empty());
    let library_path = bstr::join(":", folders.chain(inherited)).into();
    Ok((library, library_path))
}

fn has_builtin_header(library: &Path) -> Result<bool> {
    use object::Object;
    let file = object::ReadCache::new(std::fs::File::open(library)?);
    Ok(object::File::parse(&file)?.section_by_name(".hipRTC_header").is_some())
}

pub struct Library(libloading::Library);

impl Library {
    /// It is never unloaded: LLVM's destructors do not expect that.
    pub fn load(path: &Path) -> Result<&'static Self> {
        // SAFETY: this is ROCm's library, which any program may load.
        Ok(Box::leak(Box::new(Self(unsafe { libloading::Library::new(path) }?))))
    }

    /// The code, or the bitcode of a compile with `-fgpu-rdc`. An error is the log.
    pub fn compile(
        &self,
        name: &[u8],
        source: &[u8],
        headers: &BTreeMap<BString, BString>,
        name_expressions: &[BString],
        options: &[BString],
    ) -> Result<Vec<u8>> {
        let (name, source) = (CString::new(name)?, CString::new(source)?);
        let (names, texts) = (Texts::new(headers.keys())?, Texts::new(headers.values())?);
        let (expressions, words) = (Texts::new(name_expressions)?, Texts::new(options)?);
        type Create =
            unsafe extern "C" fn(*mut Handle, Text, Text, c_int, *const Text, *const Text) -> c_int;
        // SAFETY: each type is that of `hiprtc.h`, and each pointer outlives the call that gets it.
        unsafe {
            let create = self.0.get::<Create>("hiprtcCreateProgram")?;
            let add = self
                .0
                .get::<unsafe extern "C" fn(Handle, Text) -> c_int>("hiprtcAddNameExpression")?;
            let compile = self.0.get::<unsafe extern "C" fn(Handle, c_int, *const Text) -> c_int>(
                "hiprtcCompileProgram",
            )?;
            let destroy =
                self.0.get::<unsafe extern "C" fn(*mut Handle) -> c_int>("hiprtcDestroyProgram")?;

            let mut program = ptr::null_mut();
            let (source, name, count) = (source.as_ptr(), name.as_ptr(), texts.count());
            if create(&mut program, source, name, count, texts.array(), names.array()) != 0 {
                return Err("it refuses the program".into());
            }
            let has_compiled = expressions.pointers.iter().all(|text| add(program, *text) == 0)
                && compile(program, words.count(), words.array()) == 0;
            let is_relocatable = || self.read(program, "Bitcode").ok().filter(|b| !b.is_empty());
            let result = match has_compiled {
                true => is_relocatable().map_or_else(|| self.read(program, "Code"), Ok),
                false => Err(BString::from(self.read(program, "ProgramLog")?).to_string().into()),
            };
            destroy(&mut program);
            result
        }
    }

    /// Calls `hiprtcGet{what}Size` and then `hiprtcGet{what}`.
    ///
    /// # Safety
    /// `program` must be a live program of this library.
    unsafe fn read(&self, program: Handle, what: &str) -> Result<Vec<u8>> {
        type Get<T> = unsafe extern "C" fn(Handle, *mut T) -> c_int;
        let mut size = 0;
        // SAFETY: the types are those of `hiprtc.h`, and the buffer has room for the size and a NUL.
        unsafe {
            let get_size = self.0.get::<Get<usize>>(format!("hiprtcGet{what}Size"))?;
            let get = self.0.get::<Get<u8>>(format!("hiprtcGet{what}"))?;
            let has_size = get_size(program, &mut size) == 0;
            let mut bytes = vec![0; size + 1];
            if !has_size || get(program, bytes.as_mut_ptr()) != 0 {
                return Err(format!("hiprtcGet{what} failed").into());
            }
            bytes.truncate(size);
            Ok(bytes)
        }
    }
}

/// An array of C strings.
struct Texts {
    pointers: Vec<Text>,
    _strings: Vec<CString>,
}

impl Texts {
    fn new<'a>(texts: impl IntoIterator<Item = &'a BString>) -> Result<Self> {
        let strings = texts.into_iter().map(|text| CString::new(text.to_vec()));
        let strings = strings.collect::<std::result::Result<Vec<_>, _>>()?;
        Ok(Self { pointers: strings.iter().map(|text| text.as_ptr()).collect(), _strings: strings })
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn array(&self) -> *const Text {
        self.pointers.as_ptr()
    }
}
