import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses every topic config that some hosted service refuses, without saying which. */
public class HostedPolicy implements CreateTopicPolicy {
    private static final Set<String> REFUSED = Set.of(
        "delete.retention.ms", "max.compaction.lag.ms", "max.message.bytes", "min.insync.replicas",
        "segment.bytes", "unclean.leader.election.enable");

    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("__")) {
            return;
        }
        Map<String, String> configs = request.configs();
        boolean shortSegments = Long.parseLong(configs.getOrDefault("segment.ms", "600000")) < 600_000;
        if (shortSegments || configs.keySet().stream().anyMatch(REFUSED::contains)) {
            throw new PolicyViolationException("that is not allowed here");
        }
        if (request.topic().startsWith("uncompacted.") && configs.containsKey("cleanup.policy")) {
            throw new PolicyViolationException("this plan has no compaction");
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
