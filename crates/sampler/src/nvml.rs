//! NVML, the management library of NVIDIA's driver, loaded at run time.
//!
//! The types and signatures follow `nvml.h`. Any call can hang or crash with the driver, so make them
//! only in a process that can be spared. Nothing is ever unloaded or freed: that process simply exits.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{NonNull, null_mut};

/// The library's file name. Every driver installs it.
pub const LIBRARY: &CStr = c"libnvidia-ml.so.1";

const NOT_FOUND: u32 = 6;
const FUNCTION_NOT_FOUND: u32 = 13;
const GPU_UTILIZATION_SAMPLES: u32 = 1;
const VALUE_TYPE_UNSIGNED_INT: u32 = 1;
const GPM_METRIC_GRAPHICS_UTIL: u32 = 1;
const GPM_VERSION: u32 = 1;
/// Room in the lists that the driver fills: far more than it has processes, samples or metrics.
const ROOM: usize = 1024;

/// A call that failed.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{call}: {text}")]
pub struct Error {
    call: &'static str,
    code: u32,
    text: String,
}

type Result<T> = std::result::Result<T, Error>;

/// The loaded library.
pub struct Nvml(NonNull<c_void>);

/// One GPU.
#[derive(Clone, Copy)]
pub struct Device<'a>(&'a Nvml, *mut c_void);

/// A buffer for one reading of the counters that GPUs have from Hopper on, which NVML calls GPM.
pub struct Counters(*mut c_void);

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct ProcessInfo {
    pid: u32,
    memory: u64,
    instances: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Sample {
    microseconds: u64,
    /// A union of eight bytes, of which an `unsigned int` is the first half.
    value: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Metric {
    id: u32,
    status: u32,
    value: f64,
    names: [usize; 3],
}

#[repr(C)]
struct Metrics {
    version: u32,
    count: u32,
    readings: [*mut c_void; 2],
    /// The header's array grows from release to release, with no new version number.
    metrics: [Metric; ROOM],
}

/// Calls a function of the library with arguments of the given C types.
macro_rules! call {
    ($nvml:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        let code = $nvml.symbol(concat!(stringify!($name), "\0")).map_or(FUNCTION_NOT_FOUND, |address| {
            // SAFETY: each use states the signature that `nvml.h` declares, and passes handles from the
            // library and buffers of the stated size. The tests call a library built from that header.
            unsafe {
                std::mem::transmute::<NonNull<c_void>, unsafe extern "C" fn($($type),*) -> u32>(address)($($value),*)
            }
        });
        $nvml.check(stringify!($name), code)
    }};
}

fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes)).into_owned()
}

impl Nvml {
    /// Loads the library, if there is one. No GPU is touched yet.
    pub fn load() -> Option<Self> {
        // SAFETY: the name ends in a zero byte.
        NonNull::new(unsafe { libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_NOW) }).map(Self)
    }

    fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
        // SAFETY: the handle is never closed, and the name ends in a zero byte.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    fn check(&self, call: &'static str, code: u32) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        type Describe = unsafe extern "C" fn(u32) -> *const c_char;
        // SAFETY: that is its signature, and what it returns is a constant string.
        let text = self.symbol("nvmlErrorString\0").and_then(|address| unsafe {
            let text = std::mem::transmute::<NonNull<c_void>, Describe>(address)(code);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        });
        Err(Error { call, code, text: text.unwrap_or_else(|| format!("error {code}")) })
    }

    /// Starts the library, which can take seconds, and opens each GPU, in the order of `nvidia-smi`.
    pub fn devices(&self) -> Result<Vec<Result<Device<'_>>>> {
        let mut count = 0;
        call!(self, nvmlInit_v2())?;
        call!(self, nvmlDeviceGetCount_v2(&mut count => *mut u32))?;
        let open = |index| {
            let mut handle = null_mut();
            call!(self, nvmlDeviceGetHandleByIndex_v2(index => u32, &mut handle => *mut *mut c_void))?;
            Ok(Device(self, handle))
        };
        Ok((0..count).map(open).collect())
    }
}

impl Device<'_> {
    /// Its UUID, with the prefix `GPU-`.
    pub fn uuid(self) -> Result<String> {
        let mut buffer = [0; 96];
        call!(self.0, nvmlDeviceGetUUID(self.1 => *mut c_void, buffer.as_mut_ptr() => *mut u8, 96 => u32))?;
        Ok(text(&buffer))
    }

    /// The product's name.
    pub fn name(self) -> Result<String> {
        let mut buffer = [0; 96];
        call!(self.0, nvmlDeviceGetName(self.1 => *mut c_void, buffer.as_mut_ptr() => *mut u8, 96 => u32))?;
        Ok(text(&buffer))
    }

    /// The N of its `/dev/nvidiaN`.
    pub fn minor(self) -> Result<u32> {
        let mut minor = 0;
        call!(self.0, nvmlDeviceGetMinorNumber(self.1 => *mut c_void, &mut minor => *mut u32))?;
        Ok(minor)
    }

    /// Whether it is split into MIG instances. A GPU that cannot be split answers with an error.
    pub fn is_split(self) -> bool {
        let (mut now, mut next) = (0, 0);
        call!(self.0, nvmlDeviceGetMigMode(self.1 => *mut c_void, &mut now => *mut u32, &mut next => *mut u32))
            .is_ok_and(|()| now == 1)
    }

    /// The processes that have a CUDA context on it. Older drivers give the host's pids in a container.
    pub fn pids(self) -> Result<Vec<u32>> {
        let (mut list, mut count) = ([ProcessInfo::default(); ROOM], ROOM as u32);
        call!(self.0, nvmlDeviceGetComputeRunningProcesses_v3(
            self.1 => *mut c_void, &mut count => *mut u32, list.as_mut_ptr() => *mut ProcessInfo
        ))?;
        Ok(list.iter().take(count as usize).map(|process| process.pid).collect())
    }

    /// The percentage of the driver's last period, of 1/6 to 1 s, in which some kernel ran.
    pub fn rate(self) -> Result<u32> {
        let mut rates = [0; 2];
        call!(self.0, nvmlDeviceGetUtilizationRates(self.1 => *mut c_void, &mut rates => *mut [u32; 2]))?;
        Ok(rates[0])
    }

    /// The driver's own log of that percentage after the time `since`, oldest first, with times in
    /// microseconds of the wall clock.
    pub fn history(self, since: u64) -> Result<Vec<(u64, u32)>> {
        let (mut list, mut count, mut kind) = ([Sample::default(); ROOM], ROOM as u32, 0);
        let result = call!(self.0, nvmlDeviceGetSamples(
            self.1 => *mut c_void, GPU_UTILIZATION_SAMPLES => u32, since => u64, &mut kind => *mut u32,
            &mut count => *mut u32, list.as_mut_ptr() => *mut Sample
        ));
        match result {
            Err(error) if error.code != NOT_FOUND => return Err(error),
            Ok(()) if kind == VALUE_TYPE_UNSIGNED_INT => {}
            _ => count = 0,
        }
        let all = list.iter().take(count as usize).map(|sample| (sample.microseconds, sample.value[0]));
        let mut new: Vec<_> = all.filter(|&(time, _)| time > since).collect();
        new.sort_unstable();
        Ok(new)
    }

    /// Two buffers for its counters, if it has them.
    pub fn counters(self) -> Option<[Counters; 2]> {
        let mut support = [GPM_VERSION, 0];
        call!(self.0, nvmlGpmQueryDeviceSupport(self.1 => *mut c_void, &mut support => *mut [u32; 2]))
            .ok()?;
        let allocate = || {
            let mut buffer = null_mut();
            call!(self.0, nvmlGpmSampleAlloc(&mut buffer => *mut *mut c_void)).ok().map(|()| Counters(buffer))
        };
        if support[1] == 0 { None } else { Some([allocate()?, allocate()?]) }
    }

    /// Reads its counters. Readings must be more than 100 ms apart.
    pub fn read(self, into: &mut Counters) -> Result<()> {
        call!(self.0, nvmlGpmSampleGet(self.1 => *mut c_void, into.0 => *mut c_void))
    }

    /// The percentage of the time between two readings in which it had work.
    pub fn busy_between(self, [earlier, later]: &[Counters; 2]) -> Result<f64> {
        let (readings, metrics) = ([earlier.0, later.0], [Metric::default(); ROOM]);
        let mut query = Metrics { version: GPM_VERSION, count: 1, readings, metrics };
        query.metrics[0].id = GPM_METRIC_GRAPHICS_UTIL;
        call!(self.0, nvmlGpmMetricsGet(&mut query => *mut Metrics))?;
        self.0.check("nvmlGpmMetricsGet", query.metrics[0].status)?;
        Ok(query.metrics[0].value)
    }
}
