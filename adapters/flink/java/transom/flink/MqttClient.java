package transom.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.net.URLDecoder;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BiConsumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.SSLSocketFactory;
import org.apache.flink.util.IOUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * MQTT 3.1.1 at QoS 0 with clean sessions. It reconnects by itself, and drops what is published
 * meanwhile. Flink ships no client, and this one spares the jar any dependency.
 */
public final class MqttClient implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(MqttClient.class);

  private static final int CONNECT = 0x10;
  private static final int CONNACK = 0x20;
  private static final int PUBLISH = 0x30;
  private static final int SUBSCRIBE = 0x82;
  private static final int SUBACK = 0x90;
  private static final int PINGREQ = 0xc0;

  private static final int PING_MILLIS = 5_000;
  private static final int KEEP_ALIVE_SECONDS = 30;
  private static final int BUFFER_BYTES = 1 << 16;

  /** Java's own {@code URI} finds no host in a name with an underscore, as containers have. */
  private static final Pattern URL =
      Pattern.compile(
          "mqtt(?<tls>s)?://(?:(?<login>[^@/]*)@)?(?<host>\\[[^]]+]|[^:/?#]+)(?::(?<port>\\d+))?.*");

  private final Matcher broker;
  private final String host;
  private final List<String> filters;
  private final BiConsumer<String, byte[]> listener;
  private final Thread reader = new Thread(this::stayConnected, "transom-mqtt");
  private final ReentrantLock writing = new ReentrantLock();
  private volatile Socket socket;
  private volatile OutputStream output;
  private volatile boolean isClosed;

  /** Connects to {@code mqtt[s]://[user:password@]host[:port]}. The listener runs on its thread. */
  public MqttClient(String url, List<String> filters, BiConsumer<String, byte[]> listener) {
    broker = URL.matcher(url);
    if (!broker.matches()) {
      throw new IllegalArgumentException("expected the broker's mqtt:// or mqtts:// URL");
    }
    host = broker.group("host");
    this.filters = filters;
    this.listener = listener;
    reader.setDaemon(true);
    reader.start();
  }

  public boolean isConnected() {
    return output != null;
  }

  /** Buffers a message until the next {@link #flush}. */
  public void publish(String topic, byte[] payload) {
    write(to -> writePacket(to, PUBLISH, string(topic), payload));
  }

  public void flush() {
    write(OutputStream::flush);
  }

  @Override
  public void close() {
    isClosed = true;
    reader.interrupt();
    IOUtils.closeSocket(socket);
  }

  private interface Writing {
    void to(OutputStream output) throws IOException;
  }

  private void write(Writing what) {
    writing.lock();
    try {
      OutputStream connected = output;
      if (connected != null) {
        what.to(connected);
      }
    } catch (IOException broken) {
      IOUtils.closeSocket(socket);
    } finally {
      writing.unlock();
    }
  }

  private void stayConnected() {
    String lastTrouble = null;
    while (!isClosed) {
      try (Socket plain = new Socket()) {
        socket = plain;
        if (!isClosed) {
          converse(connect(plain));
        }
      } catch (IOException trouble) {
        if (!isClosed && (isConnected() || !trouble.toString().equals(lastTrouble))) {
          LOG.warn("no connection to the broker {}: {}", host, trouble.toString());
        }
        lastTrouble = trouble.toString();
      }
      output = null;
      try {
        TimeUnit.SECONDS.sleep(1);
      } catch (InterruptedException closed) {
        return;
      }
    }
  }

  private Socket connect(Socket plain) throws IOException {
    boolean isSecure = broker.group("tls") != null;
    String written = broker.group("port");
    int port = written != null ? Integer.parseInt(written) : isSecure ? 8883 : 1883;
    plain.connect(new InetSocketAddress(host, port), PING_MILLIS);
    plain.setTcpNoDelay(true);
    plain.setSoTimeout(PING_MILLIS);
    if (!isSecure) {
      return plain;
    }
    var factory = (SSLSocketFactory) SSLSocketFactory.getDefault();
    var secure = (SSLSocket) factory.createSocket(plain, host, port, true);
    var parameters = secure.getSSLParameters();
    parameters.setEndpointIdentificationAlgorithm("HTTPS");
    secure.setSSLParameters(parameters);
    return secure;
  }

  private void converse(Socket connection) throws IOException {
    var input =
        new DataInputStream(new BufferedInputStream(connection.getInputStream(), BUFFER_BYTES));
    var greeting = new BufferedOutputStream(connection.getOutputStream(), BUFFER_BYTES);
    writePacket(greeting, CONNECT, login());
    greeting.flush();
    if (input.readUnsignedByte() != CONNACK || readLength(input) != 2) {
      throw new IOException("it does not speak MQTT 3.1.1");
    }
    int refusal = input.readUnsignedShort() & 0xff;
    if (refusal != 0) {
      throw new IOException(refusal >= 4 ? "it refused the login" : "it refused, code " + refusal);
    }
    for (int i = 0; i < filters.size(); i++) {
      writePacket(greeting, SUBSCRIBE, twoBytes(i + 1), string(filters.get(i)), new byte[] {0});
    }
    greeting.flush();
    output = greeting;
    listen(input);
  }

  private byte[] login() {
    String written = broker.group("login");
    String[] parts = written == null ? new String[0] : written.split(":", 2);
    int cleanSession = 0x02;
    int flags = cleanSession | (parts.length > 0 ? 0x80 : 0) | (parts.length > 1 ? 0x40 : 0);
    var body = new ByteArrayOutputStream();
    body.writeBytes(string("MQTT"));
    body.writeBytes(new byte[] {4, (byte) flags});
    body.writeBytes(twoBytes(KEEP_ALIVE_SECONDS));
    body.writeBytes(string("transomflink" + UUID.randomUUID().toString().substring(0, 8)));
    for (String part : parts) {
      body.writeBytes(string(decoded(part)));
    }
    return body.toByteArray();
  }

  /** A plus, or a percent sign that starts no escape, stands for itself. */
  private static String decoded(String part) {
    String escaped = part.replaceAll("%(?!\\p{XDigit}{2})", "%25").replace("+", "%2B");
    return URLDecoder.decode(escaped, UTF_8);
  }

  private void listen(DataInputStream input) throws IOException {
    long pinged = System.nanoTime();
    int silences = 0;
    while (silences < 2) {
      boolean isDue = System.nanoTime() - pinged > TimeUnit.MILLISECONDS.toNanos(PING_MILLIS);
      // A writer that is stuck on a dead link holds the lock until this thread gives up.
      if ((isDue || silences > 0) && writing.tryLock()) {
        try {
          writePacket(output, PINGREQ);
          output.flush();
        } finally {
          writing.unlock();
        }
        pinged = System.nanoTime();
      }
      int header;
      try {
        header = input.readUnsignedByte();
      } catch (SocketTimeoutException silence) {
        silences++;
        continue;
      }
      silences = 0;
      readPacket(header, input);
    }
    throw new IOException("it fell silent");
  }

  private void readPacket(int header, DataInputStream input) throws IOException {
    int length = readLength(input);
    if ((header & 0xf0) == PUBLISH) {
      byte[] topic = readBytes(input, input.readUnsignedShort());
      listener.accept(new String(topic, UTF_8), readBytes(input, length - 2 - topic.length));
      return;
    }
    byte[] body = readBytes(input, length);
    if (header == SUBACK && (length != 3 || body[2] != 0)) {
      throw new IOException("it refused a subscription");
    }
  }

  private static byte[] readBytes(DataInputStream input, int length) throws IOException {
    byte[] bytes = input.readNBytes(Math.max(length, 0));
    if (bytes.length != length) {
      throw new IOException("a packet is cut short");
    }
    return bytes;
  }

  private static int readLength(DataInputStream input) throws IOException {
    int length = 0;
    for (int shift = 0; shift < 28; shift += 7) {
      int digit = input.readUnsignedByte();
      length |= (digit & 0x7f) << shift;
      if (digit < 0x80) {
        return length;
      }
    }
    throw new IOException("a packet's length has no end");
  }

  private static void writePacket(OutputStream to, int header, byte[]... parts) throws IOException {
    int length = 0;
    for (byte[] part : parts) {
      length += part.length;
    }
    to.write(header);
    for (; length >= 0x80; length >>= 7) {
      to.write(length | 0x80);
    }
    to.write(length);
    for (byte[] part : parts) {
      to.write(part);
    }
  }

  private static byte[] string(String text) {
    byte[] bytes = text.getBytes(UTF_8);
    byte[] counted = new byte[2 + bytes.length];
    System.arraycopy(twoBytes(bytes.length), 0, counted, 0, 2);
    System.arraycopy(bytes, 0, counted, 2, bytes.length);
    return counted;
  }

  private static byte[] twoBytes(int number) {
    return new byte[] {(byte) (number >> 8), (byte) number};
  }
}
