package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.PrintStream;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends the calls on stdin, one to a line and in order, and prints their results. */
public final class Send {
  private static final Duration WAIT = Duration.ofSeconds(60), POLL = Duration.ofMillis(100);
  private static final Order ORDER = new Order();
  private static final String KAFKA = System.getenv("TOOLRAIL_KAFKA");
  private static final String NAMESPACE = System.getenv().getOrDefault("TOOLRAIL_NAMESPACE", "toolrail");

  public static void main(String[] words) throws Exception {
    if (KAFKA == null) fail("Set TOOLRAIL_KAFKA to the address that `toolrail up` prints.");
    Map<String, Object> reading = Map.of("bootstrap.servers", KAFKA, "fetch.max.wait.ms", 100,
        "allow.auto.create.topics", false);
    Map<String, Object> writing = Map.of("bootstrap.servers", KAFKA, "acks", "all",
        "enable.idempotence", true);
    try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
        var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
      Collection<JsonNode> catalog = readCatalog(consumer);
      TopicPartition inbox = listen(consumer);

      Map<String, String> results = new LinkedHashMap<>(); // by token
      List<ProducerRecord<String, String>> records = new ArrayList<>();
      for (String line : new String(System.in.readAllBytes(), UTF_8).split("\n")) {
        if (line.isBlank()) continue;
        try {
          ObjectNode call = Keys.JSON.readValue(line, ObjectNode.class);
          String token = UUID.randomUUID().toString();
          call.putObject("reply").put("partition", inbox.partition()).put("token", token);
          records.add(recordOf(call, catalog));
          results.put(token, null);
        } catch (IOException | IllegalArgumentException error) {
          fail("Nothing was sent. Call " + (records.size() + 1) + ": " + error.getMessage());
        }
      }
      // One by one, so that no call follows one that Kafka refused.
      for (var record : records) producer.send(record).get();
      System.err.println("sent " + records.size());

      Instant giveUp = Instant.now().plus(WAIT);
      while (results.containsValue(null)) {
        if (Instant.now().isAfter(giveUp)) fail("Some calls may still run. Send the same ids again.");
        for (var record : consumer.poll(POLL)) {
          String token = Keys.JSON.readTree(record.value()).at("/reply/token").asText();
          results.replace(token, null, record.value()); // not another sender's, nor a repeat
        }
      }
      results.values().forEach(new PrintStream(System.out, true, UTF_8)::println);
    }
  }

  /** The catalog's entries as they are now. */
  private static Collection<JsonNode> readCatalog(Consumer<String, String> consumer) throws IOException {
    var catalog = new TopicPartition(NAMESPACE + ".catalog", 0);
    if (consumer.partitionsFor(catalog.topic()).isEmpty()) fail("No worker has run in " + NAMESPACE);
    consumer.assign(List.of(catalog));
    consumer.seekToBeginning(List.of(catalog));
    long end = consumer.endOffsets(List.of(catalog)).get(catalog);
    Map<String, JsonNode> entries = new HashMap<>();
    while (consumer.position(catalog) < end) {
      for (var record : consumer.poll(POLL)) {
        if (record.value() == null) entries.remove(record.key());
        else entries.put(record.key(), Keys.JSON.readTree(record.value()));
      }
    }
    return entries.values();
  }

  /** Starts to read one partition of the results, from its end. */
  private static TopicPartition listen(Consumer<String, String> consumer) {
    String topic = NAMESPACE + ".results";
    var inbox = new TopicPartition(topic, new Random().nextInt(consumer.partitionsFor(topic).size()));
    consumer.assign(List.of(inbox));
    consumer.seekToEnd(List.of(inbox));
    consumer.position(inbox); // the seek is lazy, and would miss a quick result
    return inbox;
  }

  private static ProducerRecord<String, String> recordOf(ObjectNode call, Collection<JsonNode> catalog) {
    if (!call.path("id").isTextual()) throw new IllegalArgumentException("a call needs an id");
    JsonNode entry = catalog.stream()
        .filter(e -> e.get("name").equals(call.get("tool")))
        .filter(e -> !call.hasNonNull("tool_version") || e.get("version").equals(call.get("tool_version")))
        .min(Comparator.comparingInt(e -> e.get("version").asInt()))
        .orElseThrow(() -> new IllegalArgumentException(
            "the catalog has no tool " + call.path("tool").asText() + " of that version"));
    List<String> keys = Keys.keys(
        Keys.all(entry, "key"), entry.get("input_schema"), call.path("arguments"), call.path("principal"));
    ORDER.follow(call, entry, keys);
    String key = keys.isEmpty() ? call.get("id").asText() : keys.get(0);
    // The catalog's count, since the topic may have more partitions than are in use.
    int partition = Keys.partition(key, entry.get("partitions").asInt());
    return new ProducerRecord<>(entry.get("topic").asText(), partition, key, call.toString());
  }

  private static void fail(String message) {
    System.err.println(message);
    System.exit(1);
  }
}
