package transom.bench;

import static org.apache.flink.configuration.ConfigOptions.key;
import static org.apache.flink.table.factories.FactoryUtil.FORMAT;
import static org.apache.flink.table.factories.FactoryUtil.createTableFactoryHelper;

import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DeserializationFormatFactory;
import org.apache.flink.table.factories.DynamicTableSinkFactory;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.factories.SerializationFormatFactory;

/** The connector {@code topic}: a row for each MQTT message, in one of Flink's own formats. */
public final class TopicFactory implements DynamicTableSourceFactory, DynamicTableSinkFactory {
  static final String BROKER = "mqtt://127.0.0.1";
  private static final ConfigOption<String> TOPIC = key("topic").stringType().noDefaultValue();

  @Override
  public String factoryIdentifier() {
    return "topic";
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of(TOPIC, FORMAT);
  }

  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return Set.of();
  }

  @Override
  public DynamicTableSource createDynamicTableSource(Context context) {
    var table = createTableFactoryHelper(this, context);
    var format = table.discoverDecodingFormat(DeserializationFormatFactory.class, FORMAT);
    return new TopicSource(table.getOptions().get(TOPIC), format, context.getPhysicalRowDataType());
  }

  @Override
  public DynamicTableSink createDynamicTableSink(Context context) {
    var table = createTableFactoryHelper(this, context);
    var format = table.discoverEncodingFormat(SerializationFormatFactory.class, FORMAT);
    return new TopicSink(table.getOptions().get(TOPIC), format, context.getPhysicalRowDataType());
  }
}
