fn main() -> std::process::ExitCode {
    bb_box::main()
}
