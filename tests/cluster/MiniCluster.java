import java.io.File;
import java.io.FileOutputStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** Starts HDFS and YARN, and then writes their clients' settings to conf/. */
public class MiniCluster {
    public static void main(String[] arguments) throws Exception {
        Configuration conf = new YarnConfiguration();
        conf.set("yarn.scheduler.capacity.root.queues", "default");
        conf.set("yarn.scheduler.capacity.root.default.capacity", "100");
        conf.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1");
        conf.set("yarn.nodemanager.disk-health-checker.enable", "false");
        // Even so, a disk that is over 90% full at the start is left unused.
        conf.set("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100");
        conf.set("yarn.nodemanager.env-whitelist", "JAVA_HOME,JAVA_TOOL_OPTIONS,PATH,SPARK_LOCAL_IP");
        conf.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "8192");
        conf.set("yarn.resourcemanager.am.max-attempts", "1");
        MiniDFSCluster hdfs = new MiniDFSCluster.Builder(conf, new File("hdfs").getAbsoluteFile()).build();
        MiniYARNCluster yarn = new MiniYARNCluster("yarn", 1, 1, 1);
        yarn.init(conf);
        yarn.start();
        yarn.waitForNodeManagersToConnect(60_000);

        Configuration client = new Configuration(false);
        client.set("fs.defaultFS", hdfs.getURI().toString());
        client.set("dfs.replication", "1");
        // By default, closing a file often waits 400 ms.
        client.set("dfs.client.block.write.locateFollowingBlock.initial.delay.ms", "5");
        client.set("dfs.client.block.write.locateFollowingBlock.retries", "12");
        for (String name : new String[] {YarnConfiguration.RM_ADDRESS, YarnConfiguration.RM_SCHEDULER_ADDRESS}) {
            client.set(name, yarn.getConfig().get(name));
        }
        for (String name : new String[] {"conf/core-site.xml", "conf/yarn-site.xml"}) {
            try (FileOutputStream file = new FileOutputStream(name)) {
                client.writeXml(file);
            }
        }
        System.out.println("The cluster is up.");
        Thread.currentThread().join();
    }
}
