//! A long wire between two loopback ports.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

/// Returns an address that leads to `target`, for as long as the runtime lives.
pub async fn delaying_proxy(target: SocketAddr, round_trip: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(connect(client, target, round_trip));
        }
    });
    Ok(address)
}

async fn connect(client: TcpStream, target: SocketAddr, round_trip: Duration) -> io::Result<()> {
    // The handshake takes a round trip too.
    tokio::time::sleep(round_trip).await;
    let server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let one_way = round_trip / 2;
    tokio::try_join!(carry(from_client, to_server, one_way), carry(from_server, to_client, one_way))
        .map(drop)
}

/// Bytes follow each other down the wire, so the delay does not limit the rate.
async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> io::Result<()> {
    let (wire, mut far_end) = tokio::sync::mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = from.read(&mut buffer).await? {
            let _ = wire.send((Instant::now() + delay, buffer[..count].to_vec()));
        }
        Ok(())
    };
    let write = async move {
        while let Some((due, bytes)) = far_end.recv().await {
            tokio::time::sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
