//! All that we know about each option. The first row that matches counts.

use super::Effect::{self, *};
use Meaning::*;
use Takes::*;

/// How an option gets its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Takes {
    Nothing,
    /// Whatever follows the name in the same word, as in `-O3`.
    Suffix,
    /// The next word.
    Next,
    /// `-DA` or `-D A`.
    SuffixOrNext,
    /// `--std=c++17` or `--std c++17`.
    Value,
    /// `--ftz` or `--ftz=true`.
    Optional,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// It goes to clang as it is, as do the variants down to `ForFrontEnd`.
    Clang(&'static [Effect]),
    Macro,
    IncludeFolder,
    ForcedInclude,
    UnitId,
    /// `-Xclang`, whose value is an option too.
    ForFrontEnd,
    Target,
    SplitCompile,
    /// `nvrtc.rs` translates it.
    Nvrtc,
    /// Clang has it under this name.
    Renamed(&'static str),
    Ignored,
    Refused(&'static str),
}

pub type Row = (&'static str, Takes, Meaning);

/// What an option that has no row is taken for.
const UNKNOWN: Row = ("", Suffix, Clang(&[Unfamiliar]));

/// The row of the option that starts with `word`.
pub fn find(word: &[u8]) -> &'static Row {
    let matches = |(name, takes, _): &&Row| match word.strip_prefix(name.as_bytes()) {
        None => false,
        Some([]) => true,
        Some([b'=', ..]) => !matches!(takes, Nothing | Next),
        Some(_) => matches!(takes, Suffix | SuffixOrNext),
    };
    TABLE.iter().find(matches).unwrap_or(&UNKNOWN)
}

/// It marks the request, so that `host/help` may compile it again if it fails for a host function.
const DEFAULT_DEVICE: &str = "-D__HIPRTC_DEFAULT_DEVICE__";
const NO_FLOAT128: &str = "asks for 128-bit floating point, which AMD's GPUs lack";
const NO_CUDA_HEADERS: &str = "asks for CUDA's headers, which ROCm lacks; name HIP's with -I";
const NO_TIME_REPORT: &str =
    "asks for a report in NVRTC's format; HIPRTC_LOG=1 prints each compile's time";
const NO_TILES: &str = "is for CUDA Tile, which HIP lacks";

const TABLE: &[Row] = &[
    // hipRTC's own.
    ("--offload-arch", Value, Target),
    ("--gpu-architecture", Value, Target),
    ("-arch", Value, Target),
    ("-hip-pch", Nothing, Ignored),
    ("--hiprtc-no-builtin-header", Nothing, Ignored),
    // NVRTC's that are translated. Clang takes some short forms, such as `-dc` and `-lineinfo`, for
    // options of its own. They are left to it, so that a program keeps the code that AMD gives it.
    ("--split-compile", Value, SplitCompile),
    ("-split-compile", Value, SplitCompile),
    ("--include-path", Value, Nvrtc),
    ("--pre-include", Value, Nvrtc),
    ("--dopt", Value, Nvrtc),
    ("-dopt", Value, Nvrtc),
    ("--ptxas-options", Value, Nvrtc),
    ("-Xptxas", Value, Nvrtc),
    ("--warning-as-error", Value, Nvrtc),
    ("--use_fast_math", Nothing, Nvrtc),
    ("--device-w", Nothing, Nvrtc),
    ("--device-debug", Nothing, Nvrtc),
    ("-G", Nothing, Nvrtc),
    ("--generate-line-info", Nothing, Nvrtc),
    ("--fmad", Optional, Nvrtc),
    ("-fmad", Optional, Nvrtc),
    ("--ftz", Optional, Nvrtc),
    ("-ftz", Optional, Nvrtc),
    ("--prec-div", Optional, Nvrtc),
    ("-prec-div", Optional, Nvrtc),
    ("--prec-sqrt", Optional, Nvrtc),
    ("-prec-sqrt", Optional, Nvrtc),
    ("--relocatable-device-code", Optional, Nvrtc),
    ("-rdc", Optional, Nvrtc),
    ("--device-c", Optional, Nvrtc),
    ("--dlink-time-opt", Optional, Nvrtc),
    ("--optimization-info", Optional, Nvrtc),
    ("--fmax-errors", Optional, Nvrtc),
    ("--brief-diagnostics", Optional, Nvrtc),
    ("-brief-diag", Optional, Nvrtc),
    ("--device-stack-protector", Optional, Nvrtc),
    ("--disable-warnings", Nothing, Renamed("-w")),
    ("--Wreorder", Nothing, Renamed("-Wreorder")),
    ("--Wconversion", Nothing, Renamed("-Wconversion")),
    ("--fno-signed-zeros", Nothing, Renamed("-fno-signed-zeros")),
    ("--ffinite-math-only", Nothing, Renamed("-ffinite-math-only")),
    ("--device-int128", Nothing, Renamed("-D__CUDACC_RTC_INT128__")),
    ("--device-as-default-execution-space", Nothing, Renamed(DEFAULT_DEVICE)),
    ("-default-device", Nothing, Renamed(DEFAULT_DEVICE)),
    // NVRTC's that tune NVIDIA's compiler, or ask for what is so anyway.
    ("--maxrregcount", Value, Ignored),
    ("-maxrregcount", Value, Ignored),
    ("--Ofast-compile", Value, Ignored),
    ("-Ofc", Value, Ignored),
    ("--jump-table-density", Value, Ignored),
    ("-jtd", Value, Ignored),
    ("--diag-error", Value, Ignored),
    ("-diag-error", Value, Ignored),
    ("--diag-suppress", Value, Ignored),
    ("-diag-suppress", Value, Ignored),
    ("--diag-warn", Value, Ignored),
    ("-diag-warn", Value, Ignored),
    ("--restrict", Optional, Ignored),
    ("-restrict", Optional, Ignored),
    ("--extra-device-vectorization", Optional, Ignored),
    ("-extra-device-vectorization", Optional, Ignored),
    ("--extensible-whole-program", Optional, Ignored),
    ("-ewp", Optional, Ignored),
    ("--gen-opt-lto", Optional, Ignored),
    ("-gen-opt-lto", Optional, Ignored),
    ("--modify-stack-limit", Optional, Ignored),
    ("-modify-stack-limit", Optional, Ignored),
    ("--no-cache", Optional, Ignored),
    ("-no-cache", Optional, Ignored),
    ("--frandom-seed", Optional, Ignored),
    ("--no-source-include", Optional, Ignored),
    ("-no-source-include", Optional, Ignored),
    ("--minimal", Optional, Ignored),
    ("-minimal", Optional, Ignored),
    ("--utf-8", Optional, Ignored),
    ("--builtin-move-forward", Optional, Ignored),
    ("-builtin-move-forward", Optional, Ignored),
    ("--builtin-initializer-list", Optional, Ignored),
    ("-builtin-initializer-list", Optional, Ignored),
    ("--pch", Optional, Ignored),
    ("-pch", Optional, Ignored),
    ("--create-pch", Optional, Ignored),
    ("-create-pch", Optional, Ignored),
    ("--use-pch", Optional, Ignored),
    ("-use-pch", Optional, Ignored),
    ("--pch-dir", Optional, Ignored),
    ("-pch-dir", Optional, Ignored),
    ("--pch-verbose", Optional, Ignored),
    ("-pch-verbose", Optional, Ignored),
    ("--pch-messages", Optional, Ignored),
    ("-pch-messages", Optional, Ignored),
    ("--instantiate-templates-in-pch", Optional, Ignored),
    ("-instantiate-templates-in-pch", Optional, Ignored),
    ("--display-error-number", Optional, Ignored),
    ("-err-no", Optional, Ignored),
    ("--no-display-error-number", Optional, Ignored),
    ("-no-err-no", Optional, Ignored),
    ("--fdevice-syntax-only", Optional, Ignored),
    ("-fdevice-syntax-only", Optional, Ignored),
    // NVRTC's that cannot be honoured.
    ("--optix-ir", Optional, Refused("asks for OptiX IR, which only NVIDIA's GPUs run")),
    ("--device-float128", Optional, Refused(NO_FLOAT128)),
    ("--use-bundled-headers", Optional, Refused(NO_CUDA_HEADERS)),
    ("--time", Optional, Refused(NO_TIME_REPORT)),
    ("--fdevice-time-trace", Optional, Refused(NO_TIME_REPORT)),
    ("-fdevice-time-trace", Optional, Refused(NO_TIME_REPORT)),
    ("--enable-tile", Optional, Refused(NO_TILES)),
    ("-enable-tile", Optional, Refused(NO_TILES)),
    ("--tile-only", Optional, Refused(NO_TILES)),
    ("-tile-only", Optional, Refused(NO_TILES)),
    ("--simt-only", Optional, Refused(NO_TILES)),
    ("-simt-only", Optional, Refused(NO_TILES)),
    ("--tile-preview", Optional, Refused(NO_TILES)),
    ("-tile-preview", Optional, Refused(NO_TILES)),
    ("--default-tile", Optional, Refused(NO_TILES)),
    ("--diagnose-implicit-tile-var", Optional, Refused(NO_TILES)),
    // Clang's that define macros or include files behind our back.
    ("-imacros", SuffixOrNext, Clang(&[Unfamiliar, NoCheckpoint])),
    ("--imacros", SuffixOrNext, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-include-pch", SuffixOrNext, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-ivfsoverlay", SuffixOrNext, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-Xpreprocessor", Next, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-Wp,", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-remap-file", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-undef", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    // Those of the preprocessor that we follow.
    ("-D", SuffixOrNext, Macro),
    ("-U", SuffixOrNext, Macro),
    ("--define-macro", SuffixOrNext, Macro),
    ("--undefine-macro", SuffixOrNext, Macro),
    ("-I", SuffixOrNext, IncludeFolder),
    ("-isystem", SuffixOrNext, IncludeFolder),
    ("-iquote", SuffixOrNext, IncludeFolder),
    ("-idirafter", SuffixOrNext, IncludeFolder),
    ("--include-directory", SuffixOrNext, IncludeFolder),
    ("-include", SuffixOrNext, ForcedInclude),
    ("--include", SuffixOrNext, ForcedInclude),
    ("-cuid=", Suffix, UnitId),
    // Those that hide other options, or make clang do other jobs.
    ("-Xclang", Value, ForFrontEnd),
    ("--config", SuffixOrNext, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-x", SuffixOrNext, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-Xarch_device", SuffixOrNext, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-Xarch_host", SuffixOrNext, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("@", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-Xarch", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-E", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-S", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-emit-", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-fsyntax-only", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-fopenmp", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-fprofile", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-fcoverage", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("--cuda-gpu-arch", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("--cuda-compile-host-device", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("--offload-host-device", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-flto", Suffix, Clang(&[Unfamiliar, NoSplit])),
    ("-foffload-lto", Suffix, Clang(&[Unfamiliar, NoSplit])),
    ("-fsanitize", Suffix, Clang(&[Unfamiliar, NoSplit])),
    ("-R", Suffix, Clang(&[Unfamiliar, NoSplit])),
    ("-fmodule", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fms-", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-traditional", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fno-dollars", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fmax-tokens", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-Wmax-tokens", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    // Those that put the command line or the source into the result.
    ("-fembed-", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-frecord-", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit])),
    ("-grecord-", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit, DebugInfo])),
    ("-gembed-source", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit, DebugInfo])),
    ("-gcodeview", Suffix, Clang(&[Unfamiliar, NoCheckpoint, NoSplit, DebugInfo])),
    ("-fdebug-macro", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-ffile-prefix-map", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fmacro-prefix-map", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fdebug-prefix-map", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    // Those that word the log so that a checkpoint's files would show.
    ("-fdiagnostics-", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fcolor-diagnostics", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fno-show-", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fmessage-length", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-fno-caret", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-H", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("--trace-includes", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("-v", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    ("--verbose", Suffix, Clang(&[Unfamiliar, NoCheckpoint])),
    // Those that write files or reports.
    ("-MF", SuffixOrNext, Clang(&[Unfamiliar, SideOutput])),
    ("-MT", SuffixOrNext, Clang(&[Unfamiliar, SideOutput])),
    ("-MQ", SuffixOrNext, Clang(&[Unfamiliar, SideOutput])),
    ("-MJ", SuffixOrNext, Clang(&[Unfamiliar, SideOutput])),
    ("-M", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-save-temps", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("--save-temps", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-save-stats", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-ftime-", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-fproc-stat-report", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-fsave-optimization-record", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-foptimization-record", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-fstack-usage", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-ftest-coverage", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("--coverage", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-serialize-diagnostics", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("--serialize-diagnostics", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-dependency-file", Suffix, Clang(&[Unfamiliar, SideOutput])),
    ("-gsplit-dwarf", Suffix, Clang(&[Unfamiliar, SideOutput, DebugInfo])),
    // Debug information.
    ("-g0", Nothing, Clang(&[])),
    ("-gcc-", Suffix, Clang(&[Unfamiliar])),
    ("-gen-", Suffix, Clang(&[Unfamiliar])),
    ("-g", Suffix, Clang(&[DebugInfo, NoSplit])),
    ("--debug", Suffix, Clang(&[Unfamiliar, DebugInfo, NoSplit])),
    ("-debug-info", Suffix, Clang(&[Unfamiliar, DebugInfo, NoSplit])),
    // Warnings.
    ("-Wno-everything", Nothing, Clang(&[WarningsOff])),
    ("-Weverything", Nothing, Clang(&[Warnings, MacroWarnings])),
    ("-Wunused-macros", Nothing, Clang(&[Warnings, MacroWarnings])),
    ("-Werror=unused-macros", Nothing, Clang(&[Warnings, MacroWarnings])),
    ("-Werror", Nothing, Clang(&[])),
    ("-w", Nothing, Clang(&[])),
    ("-Wno-", Suffix, Clang(&[])),
    ("-W", Suffix, Clang(&[Warnings])),
    ("-pedantic", Suffix, Clang(&[Warnings])),
    // Floating-point arithmetic.
    ("-Ofast", Suffix, Clang(&[Arithmetic])),
    ("-ffast-math", Suffix, Clang(&[Arithmetic])),
    ("-ffp-contract=", Suffix, Clang(&[Arithmetic])),
    ("-ffinite-math-only", Suffix, Clang(&[Arithmetic])),
    ("-funsafe-math-optimizations", Suffix, Clang(&[Arithmetic])),
    ("-fno-signed-zeros", Suffix, Clang(&[Arithmetic])),
    ("-fassociative-math", Suffix, Clang(&[Arithmetic])),
    ("-freciprocal-math", Suffix, Clang(&[Arithmetic])),
    ("-fapprox-func", Suffix, Clang(&[Arithmetic])),
    ("-ffp-", Suffix, Clang(&[Unfamiliar, Arithmetic])),
    ("-fno-honor-", Suffix, Clang(&[Unfamiliar, Arithmetic])),
    ("-frounding-math", Suffix, Clang(&[Unfamiliar, Arithmetic])),
    ("-cl-", Suffix, Clang(&[Unfamiliar, Arithmetic])),
    ("-menable-", Suffix, Clang(&[Unfamiliar, Arithmetic])),
    ("-mreassociate", Suffix, Clang(&[Unfamiliar, Arithmetic])),
    // Others that take the next word.
    ("-mllvm", Next, Clang(&[Unfamiliar, BackEndOnly])),
    ("-isysroot", Next, Clang(&[Unfamiliar])),
    ("-iprefix", Next, Clang(&[Unfamiliar])),
    ("-iwithprefix", Next, Clang(&[Unfamiliar])),
    ("-cxx-isystem", Next, Clang(&[Unfamiliar])),
    ("--sysroot", Next, Clang(&[Unfamiliar])),
    ("-Xlinker", Next, Clang(&[Unfamiliar])),
    ("-Xoffload-linker", Next, Clang(&[Unfamiliar])),
    ("-Xassembler", Next, Clang(&[Unfamiliar])),
    ("-target", Next, Clang(&[Unfamiliar])),
    ("-o", Next, Clang(&[Unfamiliar])),
    ("-u", Next, Clang(&[Unfamiliar])),
    ("--param", Next, Clang(&[Unfamiliar])),
    ("--std", Value, Clang(&[])),
    // Others that name no file and leave no state in LLVM.
    ("-O", Suffix, Clang(&[])),
    ("-std=", Suffix, Clang(&[])),
    ("--hip-version=", Suffix, Clang(&[])),
    ("-fhip-fp32-correctly-rounded", Suffix, Clang(&[])),
    ("-fno-hip-fp32-correctly-rounded", Suffix, Clang(&[])),
    ("-ferror-limit=", Suffix, Clang(&[])),
    ("-fbracket-depth=", Suffix, Clang(&[])),
    ("-ftemplate-depth=", Suffix, Clang(&[])),
    ("-ftemplate-backtrace-limit=", Suffix, Clang(&[])),
    ("-fmacro-backtrace-limit=", Suffix, Clang(&[])),
    ("-fconstexpr-", Suffix, Clang(&[])),
    ("--gpu-max-threads-per-block=", Suffix, Clang(&[])),
    ("-fno-inline", Suffix, Clang(&[])),
    ("-fwrapv", Suffix, Clang(&[])),
    ("-nogpuinc", Nothing, Clang(&[])),
    ("-fgpu-rdc", Nothing, Clang(&[])),
    ("-fno-gpu-rdc", Nothing, Clang(&[])),
    ("-mcumode", Nothing, Clang(&[])),
    ("-mno-cumode", Nothing, Clang(&[])),
    ("-mwavefrontsize64", Nothing, Clang(&[])),
    ("-mno-wavefrontsize64", Nothing, Clang(&[])),
    ("-munsafe-fp-atomics", Nothing, Clang(&[])),
    ("-fno-fast-math", Nothing, Clang(&[])),
    ("-fgpu-flush-denormals-to-zero", Nothing, Clang(&[])),
    ("-fno-gpu-flush-denormals-to-zero", Nothing, Clang(&[])),
    ("-fcuda-flush-denormals-to-zero", Nothing, Clang(&[])),
    ("-fgpu-approx-transcendentals", Nothing, Clang(&[])),
    ("-funroll-loops", Nothing, Clang(&[])),
    ("-fno-unroll-loops", Nothing, Clang(&[])),
    ("-fno-strict-aliasing", Nothing, Clang(&[])),
    ("-fno-exceptions", Nothing, Clang(&[])),
    ("-fno-rtti", Nothing, Clang(&[])),
    ("-use_fast_math", Nothing, Clang(&[])),
    ("-fslp-vectorize", Nothing, Clang(&[])),
    ("-fno-slp-vectorize", Nothing, Clang(&[])),
    ("-fvectorize", Nothing, Clang(&[])),
    ("-fno-vectorize", Nothing, Clang(&[])),
    ("-foffload-uniform-block", Nothing, Clang(&[])),
    ("-fno-offload-uniform-block", Nothing, Clang(&[])),
    ("-fno-math-errno", Nothing, Clang(&[])),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_row_is_shadowed_by_another() {
        for (index, row) in TABLE.iter().enumerate() {
            assert_eq!(find(row.0.as_bytes()), row);
            assert!(TABLE[..index].iter().all(|earlier| earlier.0 != row.0), "{row:?}");
        }
    }

    #[test]
    fn a_name_matches_only_with_the_values_that_it_takes() {
        for (word, name) in [
            ("-w", "-w"),
            ("-working-directory", ""),
            ("-Werror", "-Werror"),
            ("-Werror=shadow", "-W"),
            ("--ftz=true", "--ftz"),
            ("--ftzz", ""),
            ("-DA=1", "-D"),
            ("-include-pch", "-include-pch"),
            ("-object-file-name=a", ""),
        ] {
            assert_eq!(find(word.as_bytes()).0, name, "{word}");
        }
    }
}
