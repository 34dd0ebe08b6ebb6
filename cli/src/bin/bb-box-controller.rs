fn main() -> std::process::ExitCode {
    bb_box_controller::program::main()
}
