package transom.flink;

import static org.apache.flink.configuration.ConfigOptions.key;

import java.util.List;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.SinkV2Provider;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.connector.source.SourceProvider;
import org.apache.flink.table.connector.source.abilities.SupportsSourceWatermark;
import org.apache.flink.table.factories.DynamicTableSinkFactory;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.factories.FactoryUtil;

/**
 * The connector {@code transom}. Before the stream's own columns, a table that is read has {@code
 * at_nanos, step, place, event_time}, and one that is written {@code at_nanos, step, place,
 * weight}. The rows of one instant are in the order of {@code place}.
 */
public final class BridgeFactory implements DynamicTableSourceFactory, DynamicTableSinkFactory {
  private static final ConfigOption<Integer> NUMBER = key("bridge").intType().noDefaultValue();
  private static final ConfigOption<List<String>> PEERS =
      key("peers").stringType().asList().noDefaultValue();

  /** How far joins hold the watermark back beyond what their results need. */
  private static final ConfigOption<Long> LAG = key("lag-millis").longType().defaultValue(0L);

  // These are the job's settings, so that a script can be shown. Flink hides what is named secret.
  private static final ConfigOption<String> BROKER = setting("secret-broker");
  private static final ConfigOption<String> DEPLOYMENT = setting("deployment");
  private static final ConfigOption<String> NODE = setting("node");

  private static ConfigOption<String> setting(String name) {
    return key("transom." + name).stringType().noDefaultValue();
  }

  @Override
  public String factoryIdentifier() {
    return "transom";
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of(NUMBER, PEERS);
  }

  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return Set.of(LAG);
  }

  @Override
  public DynamicTableSource createDynamicTableSource(Context context) {
    return new Input(bridge(context));
  }

  @Override
  public DynamicTableSink createDynamicTableSink(Context context) {
    long lag = FactoryUtil.createTableFactoryHelper(this, context).getOptions().get(LAG);
    return new Output(bridge(context), lag);
  }

  private Bridge bridge(Context context) {
    var table = FactoryUtil.createTableFactoryHelper(this, context);
    table.validate();
    var job = context.getConfiguration();
    var columns = context.getPhysicalRowDataType().getChildren().stream();
    return new Bridge(
        job.getOptional(BROKER).orElseThrow(),
        job.getOptional(DEPLOYMENT).orElseThrow(),
        job.getOptional(NODE).orElseThrow(),
        table.getOptions().get(NUMBER),
        table.getOptions().get(PEERS),
        columns.skip(Bridge.LEADING_COLUMNS).map(c -> c.getLogicalType().getTypeRoot()).toList());
  }

  private record Input(Bridge bridge) implements ScanTableSource, SupportsSourceWatermark {
    @Override
    public ChangelogMode getChangelogMode() {
      return ChangelogMode.insertOnly();
    }

    @Override
    public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
      return SourceProvider.of(new BridgeSource(bridge), 1);
    }

    @Override
    public void applySourceWatermark() {}

    @Override
    public DynamicTableSource copy() {
      return this;
    }

    @Override
    public String asSummaryString() {
      return bridge.toString();
    }
  }

  private record Output(Bridge bridge, long lagMillis) implements DynamicTableSink {
    @Override
    public ChangelogMode getChangelogMode(ChangelogMode requested) {
      return ChangelogMode.insertOnly();
    }

    @Override
    public SinkRuntimeProvider getSinkRuntimeProvider(DynamicTableSink.Context context) {
      return SinkV2Provider.of(new BridgeSink(bridge, lagMillis), 1);
    }

    @Override
    public DynamicTableSink copy() {
      return this;
    }

    @Override
    public String asSummaryString() {
      return bridge.toString();
    }
  }
}
