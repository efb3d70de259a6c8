package example;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** Keeps one sender's calls in order on every key that they share, whichever partitions carry them. */
final class Order {
  private record Sent(JsonNode name, String firstKey, boolean follows) {}

  private final Map<String, Sent> latest = new HashMap<>(); // the last call on each key

  /** Names in the call's `after` the earlier ones that Kafka alone would not keep ahead of it. */
  void follow(ObjectNode call, JsonNode entry, List<String> keys) {
    List<String> lanes = keys.stream().map(key -> entry.get("toolset").asText() + " " + key).toList();
    lanes.stream().map(latest::get).filter(Objects::nonNull).distinct()
        .filter(other -> other.follows() || !other.firstKey().equals(keys.get(0)))
        .forEach(other -> call.withArrayProperty("after").add(other.name()));
    boolean follows = !call.path("after").isEmpty();
    if (follows) {
      if (entry.path("highest_v").asInt() < 2) throw new IllegalArgumentException("the workers are too old for `after`");
      call.put("v", 2);
    }
    JsonNode name = call.objectNode()
        .put("id", call.get("id").asText())
        .put("tenant", call.at("/principal/tenant").textValue());
    lanes.forEach(lane -> latest.put(lane, new Sent(name, keys.get(0), follows)));
  }
}
