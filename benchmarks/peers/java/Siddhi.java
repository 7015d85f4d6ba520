import io.siddhi.core.SiddhiAppRuntime;
import io.siddhi.core.SiddhiManager;
import io.siddhi.core.event.Event;
import io.siddhi.core.stream.input.InputHandler;
import io.siddhi.core.stream.output.StreamCallback;
import java.util.Map;

/** Windows, indexed tables and joins, since a nested `every ... within` misses its window. */
public class Siddhi extends Peer {
    // The window drops what is exactly as old as its length, hence one more.
    static final String R5 = """
        @PrimaryKey('k') define table LastB (k int, t long, total long, held long);
        from AB#window.externalTime(t, $LONGER)
            select type, k, t, sum(x * (1 - type)) as total, sum(1 - type) as held
            group by k insert into Sums;
        from Sums[type == 1] select k, t, total, held update or insert into LastB on LastB.k == k;
        from C join LastB on LastB.k == C.k
            select LastB.total as term, LastB.held, C.t - LastB.t as age insert into Joined;
        from Joined[held > 0 and age <= $WINDOW] select term insert into Matches;
        """;

    static final String SEQ3 = """
        @PrimaryKey('t') @Index('k') define table Firsts (k int, t long);
        @PrimaryKey('t') @Index('k') define table Seconds (k int, t long);
        from A select k, t insert into Firsts;
        from B select k, t insert into Seconds;
        from C select k delete Seconds on Seconds.k == k;
        from D select k, t - $WINDOW as horizon
            delete Firsts on Firsts.k == k and Firsts.t < horizon;
        from D select k, t - $WINDOW as horizon
            delete Seconds on Seconds.k == k and Seconds.t < horizon;
        from D join Seconds on Seconds.k == D.k
            select D.k, Seconds.t as b, D.t as d insert into Pairs;
        from Pairs join Firsts on Firsts.k == Pairs.k and Firsts.t < Pairs.b
            select Pairs.d - Firsts.t as term insert into Matches;
        """;

    static final String CHRONICLE = """
        @PrimaryKey('t') @Index('k') define table Waiting (k int, t long);
        from A select k, t insert into Waiting;
        from B select k, t - $WINDOW as horizon
            delete Waiting on Waiting.k == k and Waiting.t < horizon;
        from B join Waiting on Waiting.k == B.k
            select B.t - Waiting.t as term, Waiting.t as a order by a limit 1 insert into Matches;
        from Matches select a delete Waiting on Waiting.t == a;
        """;

    /** The query, and the stream that takes each type of event. */
    record App(String text, String... streams) {}

    static final Map<String, App> APPS = Map.of(
        "r5", new App(R5, "AB", "AB", "C"),
        "seq3", new App(SEQ3, "A", "B", "C", "D"),
        "chronicle", new App(CHRONICLE, "A", "B"));

    @Override
    void run(String query, int events) throws Exception {
        App app = APPS.get(query);
        SiddhiManager manager = new SiddhiManager();
        SiddhiAppRuntime runtime = manager.createSiddhiAppRuntime(source(app));
        runtime.addCallback("Matches", new StreamCallback() {
            @Override
            public void receive(Event[] matches) {
                for (Event match : matches) found((Long) match.getData(0));
            }
        });
        InputHandler[] inputs = new InputHandler[app.streams.length];
        for (int type = 0; type < inputs.length; type++) {
            inputs[type] = runtime.getInputHandler(app.streams[type]);
        }
        runtime.start();
        began = System.nanoTime();
        for (int i = 0; i < events; i++) {
            if (types[i] < inputs.length) {
                inputs[types[i]].send(i, new Object[] {types[i], keys[i], values[i], (long) i});
            }
        }
        ended = System.nanoTime();
        manager.shutdown();
    }

    static String source(App app) {
        StringBuilder source = new StringBuilder("@app:playback\n");
        for (String stream : new String[] {"A", "B", "AB", "C", "D"}) {
            source.append("define stream " + stream + " (type int, k int, x int, t long);\n");
        }
        return source + app.text.replace("$WINDOW", "" + window).replace("$LONGER", window + 1 + "");
    }

    public static void main(String[] arguments) throws Exception {
        new Siddhi().serve(arguments);
    }
}
