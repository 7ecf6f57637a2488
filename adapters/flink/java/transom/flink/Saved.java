package transom.flink;

import java.io.IOException;
import java.io.Serializable;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.util.InstantiationUtil;

/** Puts state in checkpoints, which only the job that wrote them ever reads. */
record Saved<T extends Serializable>(Class<T> type) implements SimpleVersionedSerializer<T> {
  @Override
  public int getVersion() {
    return 1;
  }

  @Override
  public byte[] serialize(T state) throws IOException {
    return InstantiationUtil.serializeObject(state);
  }

  @Override
  public T deserialize(int version, byte[] bytes) throws IOException {
    try {
      return type.cast(InstantiationUtil.deserializeObject(bytes, Saved.class.getClassLoader()));
    } catch (ClassNotFoundException unknown) {
      throw new IOException(unknown);
    }
  }
}
