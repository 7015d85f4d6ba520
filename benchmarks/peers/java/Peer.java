import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.IntBuffer;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * Takes a query's name, its window and a file of events. For each number on standard input, it runs
 * the query afresh over that many events, and prints the count, the checksum and the nanoseconds.
 */
abstract class Peer {
    static final int A = 0, B = 1, C = 2, D = 3;

    // Static, since Flink copies the functions that use them. An event's time is its index.
    static int[] types, keys, values;
    static long window, count, checksum, began, ended;

    /** Sets `began` at the first event and `ended` after the last match. */
    abstract void run(String query, int events) throws Exception;

    static void found(long term) {
        count++;
        checksum += term;
    }

    void serve(String[] arguments) throws Exception {
        window = Long.parseLong(arguments[1]);
        IntBuffer file = ByteBuffer.wrap(Files.readAllBytes(Path.of(arguments[2]))).asIntBuffer();
        int length = file.remaining() / 3;
        file.get(types = new int[length]).get(keys = new int[length]).get(values = new int[length]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            count = checksum = 0;
            System.gc();
            run(arguments[0], Integer.parseInt(line));
            System.out.println("answer " + count + " " + checksum + " " + (ended - began));
        }
        System.exit(0);
    }
}
