//! One command shows the dashboard with the demo's sales.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

#[test]
fn the_dashboard_has_a_chart_a_stuck_purchase_and_a_refund_that_is_owed() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_demo"));
    let mut demo = command.args(["dashboard", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = lines.find_map(|line| line.strip_prefix("listening http://").map(str::to_owned));
    let mut page = String::new();
    let read = TcpStream::connect(address.unwrap_or_default()).and_then(|mut stream| {
        stream.write_all(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
        stream.read_to_string(&mut page)
    });
    demo.kill().unwrap();
    demo.wait().unwrap();
    read.unwrap();
    for part in ["<svg", "1 purchase is stuck", "1 refund is owed"] {
        assert!(page.contains(part), "{part} is not in {page}");
    }
}
