import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.cep.CEP;
import org.apache.flink.cep.pattern.Pattern;
import org.apache.flink.cep.pattern.conditions.SimpleCondition;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.util.Collector;

/** seq3 in the CEP library, and as process functions the two queries that it has no form for. */
public class Flink extends Peer {
    static final String LOOPBACK = "127.0.0.1";
    static final Map<String, String> SETTINGS = Map.of(
        "jobmanager.bind-host", LOOPBACK,
        "jobmanager.rpc.address", LOOPBACK,
        "taskmanager.bind-host", LOOPBACK,
        "taskmanager.host", LOOPBACK,
        "rest.bind-address", LOOPBACK,
        "rest.address", LOOPBACK,
        "rest.bind-port", "0",
        "pipeline.object-reuse", "true",
        "pipeline.auto-watermark-interval", "20ms");

    public static class Event {
        public int type, key, value, time;

        static Event at(long index) {
            if (index == 0) began = System.nanoTime();
            Event event = new Event();
            event.time = (int) index;
            event.type = types[event.time];
            event.key = keys[event.time];
            event.value = values[event.time];
            return event;
        }
    }

    public static class Held {
        final ArrayDeque<Event> waiting = new ArrayDeque<>();
        long sum, bSum;
        Event b;
    }

    /** State on the heap is a live object, so a change to it needs no `update`. */
    abstract static class PerKey extends KeyedProcessFunction<Integer, Event, Long> {
        transient ValueState<Held> state;

        abstract void take(Event event, Held held, Collector<Long> out);

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(new ValueStateDescriptor<>("held", Held.class));
        }

        @Override
        public void processElement(Event event, Context context, Collector<Long> out)
                throws Exception {
            Held held = state.value();
            if (held == null) state.update(held = new Held());
            if (event.type == A) {
                held.waiting.add(event);
                held.sum += event.value;
                return;
            }
            while (!held.waiting.isEmpty() && event.time - held.waiting.peek().time > window) {
                held.sum -= held.waiting.poll().value;
            }
            take(event, held, out);
        }
    }

    static class R5 extends PerKey {
        @Override
        void take(Event event, Held held, Collector<Long> out) {
            if (event.type == B) {
                held.b = held.waiting.isEmpty() ? null : event;
                held.bSum = held.sum;
            } else if (held.b != null && event.time - held.b.time <= window) {
                out.collect(held.bSum);
            }
        }
    }

    static class Chronicle extends PerKey {
        @Override
        void take(Event event, Held held, Collector<Long> out) {
            if (!held.waiting.isEmpty()) out.collect((long) event.time - held.waiting.poll().time);
        }
    }

    static class Tally extends RichMapFunction<Long, Long> {
        @Override
        public Long map(Long term) {
            found(term);
            return term;
        }

        @Override
        public void close() {
            ended = System.nanoTime();
        }
    }

    static DataStream<Long> seq3(DataStream<Event> events) {
        // `within` excludes its bound.
        Pattern<Event, Event> pattern = Pattern.<Event>begin("a").where(is(A))
            .followedByAny("b").where(is(B))
            .notFollowedBy("c").where(is(C))
            .followedByAny("d").where(is(D))
            .within(Duration.ofMillis(window + 1));
        DataStream<Event> timed = events.filter(event -> event.type <= D)
            .assignTimestampsAndWatermarks(WatermarkStrategy.<Event>forMonotonousTimestamps()
                .withTimestampAssigner((event, previous) -> event.time));
        return CEP.pattern(keyed(timed), pattern).select(
            match -> (long) match.get("d").get(0).time - match.get("a").get(0).time, Types.LONG);
    }

    static SimpleCondition<Event> is(int type) {
        return SimpleCondition.of(event -> event.type == type);
    }

    /** One task has all keys. `keyBy` would serialize each event and pass it to a second thread. */
    static KeyedStream<Event, Integer> keyed(DataStream<Event> events) {
        return DataStreamUtils.reinterpretAsKeyedStream(events, event -> event.key, Types.INT);
    }

    @Override
    void run(String query, int length) throws Exception {
        StreamExecutionEnvironment flink =
            StreamExecutionEnvironment.createLocalEnvironment(1, Configuration.fromMap(SETTINGS));
        DataStream<Event> events = flink.fromSequence(0, length - 1).map(Event::at);
        DataStream<Long> terms = switch (query) {
            case "r5" -> keyed(events).process(new R5());
            case "seq3" -> seq3(events);
            case "chronicle" -> keyed(events).process(new Chronicle());
            default -> throw new IllegalArgumentException(query);
        };
        terms.map(new Tally()).sinkTo(new DiscardingSink<>());
        flink.execute();
    }

    public static void main(String[] arguments) throws Exception {
        new Flink().serve(arguments);
    }
}
