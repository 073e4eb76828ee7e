//! Sequences of C calls on real ROCm, with live, stale and made-up handles and NULL pointers.

#![no_main]

use hiprtc::internal::{extensions::*, link::*, program::*};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};

/// Only these are compiled, so that no input makes the compiler write files or run for hours.
const SOURCES: [&CStr; 3] =
    [c"", c"#include \"a.h\"", c"template <class T> __global__ void k(T*) {} __device__ int v;"];
const WORDS: [&CStr; 8] =
    [c"--offload-arch=gfx90a", c"-fgpu-rdc", c"-O1", c"-D", c"", c"a.h", c"k<int>", c"&v"];

#[derive(Arbitrary, Debug)]
enum Call {
    Create { source: u8, name: Option<CString>, header: Option<(u8, u8)> },
    Destroy,
    AddName(u8),
    Compile(Option<u8>, i8),
    LookUp(Option<CString>),
    Get(u8),
    Cancel,
    LinkCreate { log_size: u8 },
    LinkAdd { kind: i8, data: Option<Vec<u8>> },
    LinkComplete,
    LinkDestroy,
}

fn pick(texts: &[&CStr], index: u8) -> *const c_char {
    texts.get(usize::from(index) % (texts.len() + 1)).map_or(null(), |text| text.as_ptr())
}

fn pointer(text: &Option<CString>) -> *const c_char {
    text.as_ref().map_or(null(), |text| text.as_ptr())
}

#[derive(Default)]
struct Caller {
    handles: Vec<*mut c_void>,
    logs: Vec<Vec<u8>>,
    last_part: Vec<u8>,
}

impl Caller {
    fn call(&mut self, mut handle: *mut c_void, call: &Call) {
        let (mut size, mut made) = (0, null_mut());
        // SAFETY: each pointer is NULL or to something of the size that the call is told.
        let status = unsafe {
            match call {
                Call::Create { source, name, header } => {
                    let (text, file) = header.unwrap_or_default();
                    let (text, file) = (pick(&SOURCES, text), pick(&WORDS, file));
                    let (source, count) = (pick(&SOURCES, *source), header.is_some().into());
                    hiprtcCreateProgram(&mut made, source, pointer(name), count, &text, &file)
                }
                Call::Destroy => hiprtcDestroyProgram(&mut handle),
                Call::AddName(word) => hiprtcAddNameExpression(handle, pick(&WORDS, *word)),
                Call::Compile(word, count) => {
                    let options = [0, word.unwrap_or(1)].map(|index| pick(&WORDS, index));
                    hiprtcCompileProgram(handle, (*count).min(2).into(), options.as_ptr())
                }
                Call::LookUp(name) => hiprtcGetLoweredName(handle, pointer(name), &mut null()),
                Call::Get(part) => {
                    let index = usize::from(part % 4);
                    let sizes = [
                        hiprtcGetBitcodeSize,
                        hiprtcGetCodeSize,
                        hiprtcGetProgramLogSize,
                        hiprtcExtGetAssemblySize,
                    ];
                    let getters = [
                        hiprtcGetBitcode,
                        hiprtcGetCode,
                        hiprtcGetProgramLog,
                        hiprtcExtGetAssembly,
                    ];
                    sizes[index](handle, &mut size);
                    self.last_part = vec![0; size];
                    getters[index](handle, self.last_part.as_mut_ptr().cast())
                }
                Call::Cancel => hiprtcExtCancel(handle),
                Call::LinkCreate { log_size } => {
                    let log = self.logs.push_mut(vec![0; usize::from(*log_size)]);
                    let values = [log.as_mut_ptr().cast(), log.len() as *mut c_void];
                    hiprtcLinkCreate(2, [5, 6].as_ptr(), values.as_ptr(), &mut made)
                }
                Call::LinkAdd { kind, data } => {
                    let data = data.as_ref().unwrap_or(&self.last_part);
                    let (kind, start) = (100 + i32::from(*kind), data.as_ptr().cast());
                    hiprtcLinkAddData(handle, kind, start, data.len(), null(), 0, null(), null())
                }
                Call::LinkComplete => hiprtcLinkComplete(handle, &mut null_mut(), &mut size),
                Call::LinkDestroy => hiprtcLinkDestroy(handle),
            }
        };
        const INTERNAL_ERROR: i32 = 11;
        assert_ne!(status as i32, INTERNAL_ERROR);
        if !made.is_null() {
            assert!(!self.handles.contains(&made));
            self.handles.push(made);
        }
    }
}

libfuzzer_sys::fuzz_target!(|calls: Vec<(u8, Call)>| {
    let mut caller = Caller::default();
    for (choice, call) in calls.iter().take(24) {
        let made = caller.handles.iter().rev().nth(usize::from(choice % 4)).copied();
        caller.call(made.unwrap_or(usize::from(*choice) as *mut c_void), call);
    }
    for handle in caller.handles.clone() {
        caller.call(handle, &Call::Destroy);
        caller.call(handle, &Call::LinkDestroy);
    }
});
