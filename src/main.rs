//! The `sepal` program.

/// mimalloc's size classes align a small filter's cache lines without padding.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The loader runs constructors in ascending order of the section's priority, and mimalloc's has priority 101.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "a constructor runs before the standard library is set up")]
#[unsafe(link_section = ".init_array.00100")]
#[used]
static CONFIGURE_ALLOCATOR: extern "C" fn() = sepal::allocator::configure;

fn main() -> std::process::ExitCode {
    sepal::cli::main()
}
