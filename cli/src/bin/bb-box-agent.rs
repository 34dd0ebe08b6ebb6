fn main() -> std::process::ExitCode {
    bb_box_host_agent::program::main()
}
